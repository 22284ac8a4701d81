import yaml

from tests.images import write_shapes

CLASSES = ("disc", "square")


def run_project(workspace, **keys):
    project = {"name": "shapes", "data": "shapes", "effort": "quick"} | keys
    (workspace.path / "project.yaml").write_text(yaml.safe_dump(project))
    result = workspace.run_json("run", "project.yaml")
    return result, {each["name"]: each for each in result["candidates"]}


def test_a_hopeless_candidate_is_pruned_and_then_skipped(workspace):
    write_shapes(workspace.path / "shapes", CLASSES, per_class=150, size=16)
    # The second rate is zero in float32, so that candidate never learns.
    sweep = [{"recipe": "scratch", "epochs": 8, "learning_rate": [0.05, 1e-60]}]

    result, candidates = run_project(workspace, candidates=sweep)

    winner, pruned = candidates.values()
    assert (result["status"], result["winner"]) == ("succeeded", winner["name"])
    assert (pruned["pruned"], pruned["model"]) == (True, None)
    assert f"of 8 epochs, where {winner['name']} reached" in pruned["error"]
    assert run_project(workspace, candidates=sweep)[0]["status"] == "unchanged"

    write_shapes(workspace.path / "shapes", CLASSES, per_class=10, size=16, seed=1)
    result, candidates = run_project(workspace, candidates=sweep)

    assert result["status"] == "succeeded"
    assert candidates[pruned["name"]]["error"] == f"An earlier run pruned it. {pruned['error']}"


def test_a_spent_time_budget_still_yields_a_model_of_each_named_recipe(workspace):
    write_shapes(workspace.path / "shapes", CLASSES, per_class=50, size=16)
    sweep = [{"recipe": "scratch", "epochs": 10_000, "seed": [0, 1]}]

    _, candidates = run_project(workspace, candidates=sweep, time_budget=0.001)

    assert 0 < len(candidates["scratch-seed0"]["epochs"]) < 10_000
    assert candidates["scratch-seed1"]["error"] == "`time_budget` (0.001 s) was spent."
