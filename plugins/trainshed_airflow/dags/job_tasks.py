"""Translation of a pipeline's steps into Airflow tasks."""

from typing import Any

from airflow.sdk import TriggerRule

from trainshed.common.environment import Environment
from trainshed.pipeline.graph import STEPS, list_pipeline_steps
from trainshed.pipeline.graph.step import Step
from trainshed.project.definition import Project
from trainshed_airflow.common import tasks
from trainshed_airflow.dags.gpu_pool import get_gpu_pool_arguments
from trainshed_airflow.operators.runners import build_job_task


def build_pipeline_tasks(pipeline: str, plan_task: Any, project: Project | None) -> list[Any]:
    """Add the pipeline's tasks downstream of `plan_task`, and return the last ones."""
    steps = list_pipeline_steps(pipeline)
    # Local jobs run one at a time anyway, and in the fan-outs' order later ones can be pruned.
    is_serial = Environment.from_environ().runner == "local"
    tasks_by_step: dict[str, list[Any]] = {}

    def get_tasks(names: tuple[str, ...]) -> list[Any]:
        return [task for name in names for task in tasks_by_step[name]]

    for step in steps:
        upstream_tasks = get_tasks(step.upstream) or [plan_task]
        if step.project_key and not getattr(project, step.project_key, None):
            tasks_by_step[step.name] = upstream_tasks
            continue
        trigger_rule = _get_trigger_rule(step)
        tasks_by_step[step.name] = []
        for fan_out in step.fan_outs:
            parts = tasks.list_step_parts.override(
                task_id=fan_out.list_task_id, trigger_rule=trigger_rule
            )(step.name, fan_out.task_id)
            parts.set_upstream(upstream_tasks)
            earlier_jobs = get_tasks(fan_out.after)
            if is_serial:
                earlier_jobs += tasks_by_step[step.name]
            job = build_job_task(
                step.name,
                parts,
                task_id=fan_out.task_id,
                trigger_rule=TriggerRule.ALL_DONE if earlier_jobs else TriggerRule.ALL_SUCCESS,
                **get_gpu_pool_arguments(project, step, fan_out),
            )
            job.set_upstream(earlier_jobs)
            tasks_by_step[step.name].append(job)
        if not step.fan_outs:
            pool_arguments = get_gpu_pool_arguments(project, step)
            job = build_job_task(step.name, trigger_rule=trigger_rule, **pool_arguments)
            job.set_upstream(upstream_tasks)
            tasks_by_step[step.name].append(job)
    return [job for jobs in tasks_by_step.values() for job in jobs if not job.downstream_task_ids]


def _get_trigger_rule(step: Step) -> TriggerRule:
    if step.runs_after_failure:
        return TriggerRule.ALL_DONE
    # A job whose condition is false is skipped, which must not skip the steps that follow it.
    may_skip = any(STEPS[name].condition for name in step.upstream)
    return TriggerRule.NONE_FAILED if may_skip else TriggerRule.ALL_SUCCESS
