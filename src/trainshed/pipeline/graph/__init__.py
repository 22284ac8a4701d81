"""The pipelines as data: the `Step` interface and the `STEPS` registry.

The Airflow DAGs and the command line execute this graph. DAG parsing imports it, so steps name
their code as "module:function".
"""

from graphlib import TopologicalSorter

from trainshed.common.registry import Registry
from trainshed.pipeline.graph.step import Step

STEPS: Registry[Step] = Registry("step", Step, __name__)


def list_pipeline_steps(pipeline: str) -> list[Step]:
    """Return the steps of `pipeline` in dependency order."""
    dependencies = {
        step.name: [*step.upstream, *(name for each in step.fan_outs for name in each.after)]
        for step in STEPS
        if step.pipeline == pipeline
    }
    return [STEPS[name] for name in TopologicalSorter(dependencies).static_order()]
