"""Imports what every task needs, for Airflow's setting `mp_forkserver_preload`.

`LocalExecutor` forks each task from one process, which then pays for these imports only once.
"""

import gc
from importlib import import_module

from trainshed.common.environment import Environment

MODULE_NAMES = (
    "airflow.executors.local_executor",
    "airflow.sdk.execution_time.supervisor",
    "airflow.sdk.execution_time.task_runner",
    "airflow.dag_processing.dagbag",
    "airflow.providers.standard.decorators.python",
    "sqlalchemy.dialects.postgresql",
    "trainshed.maintenance.deletion",
    "trainshed.pipeline.completion",
    "trainshed.pipeline.conditions",
    "trainshed.pipeline.planning",
    "trainshed.pipeline.prediction_planning",
    "trainshed.storage.s3",
    "trainshed_airflow.discovery",
)

for name in MODULE_NAMES:
    import_module(name)
if Environment.from_environ().runner == "kubernetes":
    import_module("trainshed_airflow.operators.pod_operator")
gc.freeze()  # a collection in a forked task would copy every page
