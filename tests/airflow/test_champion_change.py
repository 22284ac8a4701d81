"""Champion changes that the trigger reports. The scheduler tests cover the resulting run."""

from tests.pipeline.harness import PipelineHarness
from trainshed.database.context import StorageContext
from trainshed.pipeline.execution import run_pipeline
from trainshed.pipeline.liveness import hold_command_origin
from trainshed.pipeline.planning import plan_training
from trainshed.project.definition import Project
from trainshed.project.overrides import Overrides
from trainshed.registry import champions
from trainshed_airflow.common.champion_change import find_unannounced_champion_change
from trainshed_airflow.common.names import AIRFLOW_USER_SUFFIX, format_dag_run_origin


def test_cli_champion_changes_are_reported_and_dag_changes_are_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    context = StorageContext.open()
    weeks = PipelineHarness(context, tmp_path, monkeypatch)
    project = Project(name="shapes", data=str(weeks.data), candidates=[{"recipe": "scratch"}])

    def train_and_promote(origin):
        return run_pipeline(
            context, plan_training(context, project, Overrides(), origin=origin)
        ).gate.version

    def get_reported_version():
        change = find_unannounced_champion_change(context.database, "shapes")
        return change and change.version

    assert get_reported_version() is None
    with hold_command_origin() as origin:
        assert (train_and_promote(origin), get_reported_version()) == (1, 1)
    weeks.add_images("ring")
    assert (
        train_and_promote(format_dag_run_origin("trainshed_train_shapes", "manual")),
        get_reported_version(),
    ) == (2, None)
    champions.roll_back_champion(context, "shapes", actor="ann", reason="")
    assert get_reported_version() == 1
    champions.promote_version(context, "shapes", 2, actor="ann", reason="")
    assert get_reported_version() == 2
    champions.promote_version(context, "shapes", 1, actor=f"ann{AIRFLOW_USER_SUFFIX}", reason="")
    assert get_reported_version() is None
