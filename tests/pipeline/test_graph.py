from pkgutil import resolve_name

import pytest

from trainshed.common.errors import InputError
from trainshed.pipeline.graph import STEPS, list_pipeline_steps
from trainshed.pipeline.graph.step import Step
from trainshed.pipeline.step_state import get_step_state


@pytest.mark.parametrize("step", list(STEPS), ids=STEPS.names)
def test_step_contract(step):
    order = [each.name for each in list_pipeline_steps(step.pipeline)]
    dependencies = {*step.upstream, *(name for each in step.fan_outs for name in each.after)}

    assert dependencies <= set(order[: order.index(step.name)])
    assert all(callable(resolve_name(name)) for name in (step.function, step.condition) if name)


def test_unknown_step_is_rejected():
    with pytest.raises(InputError, match="Unknown step 'deploy'"):
        STEPS["deploy"]


def run_deploy_step(attempt):
    with attempt.open_transaction() as connection:
        attempt.mark_done(
            connection, {"judge": get_step_state(attempt.context, attempt.run_id, "judge").status}
        )


def test_declared_step_runs_after_its_upstream_step(pipeline, monkeypatch):
    function = f"{__name__}:run_deploy_step"
    deploy = Step(name="deploy", pipeline="train", function=function, upstream=("judge",))
    monkeypatch.setitem(STEPS._entries, deploy.name, deploy)

    result = pipeline.run_training()

    assert get_step_state(pipeline.context, result.run, "deploy").result == {"judge": "done"}
