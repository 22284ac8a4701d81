"""Build DAGs from a directory of project files."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from airflow.sdk import DAG, get_parsing_context

from trainshed.common.environment import Environment
from trainshed.common.errors import InputError
from trainshed.project.definition import Project
from trainshed.project.loader import load_projects
from trainshed_airflow.common.names import format_dag_id
from trainshed_airflow.common.notifications import create_notifier
from trainshed_airflow.dags.approval import build_approval_dag
from trainshed_airflow.dags.champion_events import build_champion_event_dag
from trainshed_airflow.dags.evaluation import build_evaluation_dag
from trainshed_airflow.dags.importing import build_import_dag
from trainshed_airflow.dags.monitoring import build_monitoring_dag
from trainshed_airflow.dags.prediction import build_prediction_dag
from trainshed_airflow.dags.training import build_one_off_dag, build_training_dag

DAG_BUILDERS: dict[str, Callable[[Project], DAG | None]] = {
    "train": build_training_dag,
    "predict": build_prediction_dag,
    "approve": build_approval_dag,
    "announce": build_champion_event_dag,
    "evaluate": build_evaluation_dag,
    "monitor": build_monitoring_dag,
    "import": build_import_dag,
}


def build_dags(projects_directory: Path) -> dict[str, DAG]:
    """Return the DAGs of valid projects by id. TRAINSHED_PROJECTS overrides the directory."""
    projects, _ = load_projects(_resolve_projects_directory(projects_directory))
    reserved_names = {project.name for project in projects}
    dags = [build_one_off_dag(reserved_names)]
    for build in (build_prediction_dag, build_evaluation_dag, build_import_dag):
        dags.append(build(None, reserved_names))
    requested_dag_id = get_parsing_context().dag_id  # a task process needs only its own DAG
    for project in projects:
        if requested_dag_id in (
            None,
            *(format_dag_id(action, project.name) for action in DAG_BUILDERS),
        ):
            with suppress(InputError):  # reported by `raise_for_broken_files`
                dags += _build_project_dags(project)
    return {dag.dag_id: dag for dag in dags}


def raise_for_broken_files(projects_directory: Path) -> None:
    """Raise one `InputError` that lists every invalid project file and notifier."""
    if not (projects_directory := _resolve_projects_directory(projects_directory)).is_dir():
        raise InputError(f"Projects directory {projects_directory} does not exist.")
    projects, errors = load_projects(projects_directory)
    messages = list(errors.values())
    for project in projects:
        try:
            _build_project_dags(project)
            for notification in project.notify:
                create_notifier(notification)
        except InputError as error:
            messages.append(f"project {project.name}: {error}")
    if messages:
        raise InputError("".join(f"\n{message}" for message in messages))


def _build_project_dags(project: Project) -> list[DAG]:
    try:
        dags = [dag for build in DAG_BUILDERS.values() if (dag := build(project)) is not None]
        for dag in dags:
            dag.validate()  # otherwise one invalid DAG fails the import of the whole DAG file
    except Exception as error:
        raise InputError(f"Airflow DAG validation failed: {error}") from error
    return dags


def _resolve_projects_directory(default_directory: Path) -> Path:
    return Environment.from_environ().projects or default_directory
