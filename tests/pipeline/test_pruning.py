import numpy as np
import pytest

from tests.images import write_shapes
from tests.pipeline.harness import local_storage_only
from trainshed.database.tables import epochs
from trainshed.pipeline.steps.pruning import Pruner, is_far_behind, is_hopeless, list_rivals
from trainshed.pipeline.steps.snapshot import get_untrained_settings, open_run_snapshot
from trainshed.project.definition import Project
from trainshed.results.run_request import TrainingRequest
from trainshed_jobs.steps import training


def create_request(candidates=None):
    keys = {"candidates": candidates} if candidates else {}
    project = Project(name="parts", data="parts", **keys)
    return TrainingRequest(project=project, force=False, allowed=None, chosen=bool(candidates))


def test_a_default_candidate_competes_with_all_others():
    assert {"features", "finetune", "augmented"} <= set(list_rivals(create_request(), "scratch"))


def test_a_named_recipe_is_never_pruned():
    request = create_request([{"recipe": "features"}, {"recipe": "scratch"}])
    assert list_rivals(request, "scratch") == []


def test_a_sweep_competes_within_its_recipe():
    request = create_request([{"recipe": ["scratch", "augmented"], "seed": [0, 1]}])
    assert list_rivals(request, "scratch-seed0") == ["scratch-seed1"]


def test_a_sweep_can_opt_out():
    request = create_request([{"recipe": "scratch", "seed": [0, 1], "prune": False}])
    assert list_rivals(request, "scratch-seed0") == []


@pytest.mark.parametrize(
    ("error_rate", "fraction", "expected"),
    [(0.4, 0.1, True), (0.4, 0.02, False), (0.03, 0.5, False), (0.4, 0.6, False)],
)
def test_is_hopeless_beside_one_percent_of_errors(error_rate, fraction, expected):
    assert is_hopeless(error_rate, fraction, 0.01, 1000) == expected


@pytest.mark.parametrize(
    ("gain", "fraction", "count", "expected"),
    [
        (0.05, 0.25, 200, True),
        (0.05, 0.1, 200, False),
        (0.05, 0.25, 8, False),
        (0.2, 0.25, 200, False),
        (0.2, 0.5, 200, True),
        (0.05, 0.6, 200, False),
    ],
)
def test_is_far_behind_a_gain_of_four_tenths(gain, fraction, count, expected):
    assert is_far_behind(gain, fraction, 0.4, count) == expected


def test_a_candidate_that_will_match_its_rival_is_rarely_pruned():
    random, decisions = np.random.default_rng(0), []
    for _ in range(2000):
        count, final_rate = random.integers(20, 5000), random.uniform(0.001, 0.3)
        fraction = random.uniform(0.02, 0.5)
        rates = [min(0.9, final_rate / fraction ** random.uniform(0, 1)), final_rate]
        error_rate, rival_error_rate = random.binomial(count, rates) / count
        decisions.append(is_hopeless(error_rate, fraction, rival_error_rate, count))
    assert np.mean(decisions) < 0.005


def run_sweep(pipeline, monkeypatch, values, key="val_accuracy", check_rivals=False, **config):
    """Train two seeds, whose second of four epochs has `values`; return which were pruned."""
    train, values = training.run_train_step, iter(values)

    def train_with_pruner(attempt):
        settings = get_untrained_settings(attempt)[attempt.part]
        record = {"epoch": 2, "phase": settings.phases[-1].name, "val_accuracy": None}
        record[key] = next(values)
        with Pruner(attempt, settings, open_run_snapshot(attempt)) as pruner:
            if check_rivals:
                pruner.check_rivals()
            pruner.allocate_time()
            pruner.check_epoch(record)
            pruner.check_epoch(record)
            train(attempt)
        if attempt.part in pipeline.trained_candidates:
            row = {"run": attempt.run_id, "candidate": attempt.part, **record}
            with pipeline.context.database.transaction() as connection:
                connection.execute(epochs.insert().values(row))

    monkeypatch.setattr(training, "run_train_step", train_with_pruner)
    monkeypatch.setattr("trainshed.reporting.render_report", lambda *_, **__: "<html></html>")
    sweep = [{"recipe": "scratch", "epochs": 4, "seed": [0, 1]}]
    result = pipeline.run_training(candidates=sweep, **config)
    assert result.status == "succeeded"
    return [candidate.pruned for candidate in result.candidates]


@local_storage_only
@pytest.mark.parametrize(("gain", "expected"), [(0.1, True), (0.7, False)])
def test_a_curve_without_accuracy_is_pruned_by_its_gain(pipeline, monkeypatch, gain, expected):
    assert run_sweep(pipeline, monkeypatch, [0.9, gain], "val_gain") == [False, expected]


@local_storage_only
@pytest.mark.parametrize(("per_class", "expected"), [(200, True), (50, False)])
def test_a_rival_without_errors_ends_the_search(pipeline, monkeypatch, per_class, expected):
    data = write_shapes(pipeline.directory / "easy", per_class=per_class, size=16)
    pruned = run_sweep(pipeline, monkeypatch, [None, None], check_rivals=True, data=str(data))
    assert pruned == [False, expected]


@local_storage_only
def test_spent_time_budget_skips_candidates_that_have_no_accuracy(pipeline, monkeypatch):
    """Regression and multi-label models record no `val_accuracy`."""
    assert run_sweep(pipeline, monkeypatch, [None, None], time_budget=0.001) == [False, True]


@local_storage_only
@pytest.mark.parametrize(("disc_count", "expected"), [(200, True), (20, False)])
def test_a_rival_prunes_only_if_it_beats_the_majority_class(
    pipeline, monkeypatch, disc_count, expected
):
    data = pipeline.directory / "uneven"
    write_shapes(data, ["square"], per_class=200, size=16)
    write_shapes(data, ["disc"], per_class=disc_count, size=16)
    assert run_sweep(pipeline, monkeypatch, [0.97, 0], data=str(data)) == [False, expected]
