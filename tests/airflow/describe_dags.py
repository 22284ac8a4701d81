"""Parse a DAG directory as Airflow does, and write a JSON description of the result.

Runs as a subprocess, since importing Airflow reconfigures logging.
"""

import json
import sys
from pathlib import Path

from airflow.dag_processing.dagbag import DagBag

SLOW_IMPORTS = {
    "numpy",
    "scipy",
    "sklearn",
    "PIL",
    "boto3",
    "keras",
    "kubernetes",
    "trainshed.database.context",
}

initial_modules = set(sys.modules)
bag = DagBag(sys.argv[2])
slow_imports = sorted(SLOW_IMPORTS & (set(sys.modules) - initial_modules))

from airflow.serialization.serialized_objects import DagSerialization  # noqa: E402

dags = {name: DagSerialization.to_dict(dag)["dag"] for name, dag in bag.dags.items()}
forms = {
    name: {key: dag.params.get_param(key).serialize() for key in dag.params}
    for name, dag in bag.dags.items()
}
description = {
    "dags": dags,
    "forms": forms,
    "errors": bag.import_errors,
    "slow_imports": slow_imports,
}
Path(sys.argv[1]).write_text(json.dumps(description, default=str))
