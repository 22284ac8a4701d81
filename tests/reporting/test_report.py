import base64
import io
import re
from datetime import UTC, datetime
from html.parser import HTMLParser

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from benchmarks.gate import make_calibrated_logits, make_predictions, run_gate
from tests.images import write_shapes
from trainshed import reporting
from trainshed.config.data import DataSettings
from trainshed.evaluation.approval import ApprovalReason
from trainshed.modalities.snapshotting import take_snapshot
from trainshed.problems.classification.problem_type import CLASSIFICATION
from trainshed.problems.classification.scoring import IndexedPredictions, compute_scores
from trainshed.problems.predictions import Predictions
from trainshed.reporting.candidates import describe_overfitting, summarise_candidates
from trainshed.reporting.charts import Axis
from trainshed.reporting.confusion import ConfusionMatrix
from trainshed.reporting.examples import find_worst_errors
from trainshed.reporting.reliability import ReliabilityDiagram
from trainshed.results.run_result import CandidateResult, EpochResult, GateResult, RunResult
from trainshed.storage.directory import FilesystemStore

MARKUP = '<script>alert("x")<'
TEMPLATE = "{{ 6 * 7 }}"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.html, self.tags, self.words = html, [], []
        self.feed(html.split("</style>")[1])
        self.text = " ".join(" ".join(self.words).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.words.append(data)


def create_snapshot(directory):
    return take_snapshot(
        FilesystemStore(directory / "store"), "demo", DataSettings(data=str(directory / "data"))
    )


def make_epochs(losses, val_losses, accuracy=0.9, val_accuracy=0.9):
    return [
        EpochResult(
            epoch=number,
            phase="train",
            loss=loss,
            accuracy=accuracy,
            val_loss=val_loss,
            val_accuracy=val_loss and val_accuracy,
            learning_rate=1e-3 / number,
            seconds=1,
        )
        for number, (loss, val_loss) in enumerate(zip(losses, val_losses, strict=True), 1)
    ]


def simulate_predictions(snapshot, split, separation):
    examples = snapshot.get_examples(split)
    noise = np.random.default_rng(0).normal(size=(len(examples), len(snapshot.classes)))
    predictions = make_predictions(
        examples.labels,
        make_calibrated_logits(examples.labels, noise, separation),
        snapshot.classes,
    )
    return Predictions(**vars(predictions) | {"examples": examples.ids})


def simulate_run(snapshot, separation, metric="accuracy"):
    """A run with a weak candidate, a strong one that wins, and one that failed."""
    predictions = {
        name: {
            split: simulate_predictions(snapshot, split, candidate_separation)
            for split in ("validation", "test")
        }
        for name, candidate_separation in {"weak": 0.5, "strong": separation}.items()
    }
    curves = {
        "weak": make_epochs([1, 0.5, 0.1], [1, 0.6, 0.9]),
        "strong": make_epochs([0.4], [None]),
    }
    trained = [
        CandidateResult(
            name=name,
            recipe="scratch",
            settings={},
            parameters=12_345,
            bytes=2_500_000,
            seconds=61.2,
            epochs=curves[name],
            **{
                split: compute_scores(split_predictions)
                for split, split_predictions in by_split.items()
            },
        )
        for name, by_split in predictions.items()
    ]
    failed = CandidateResult(name="broken", recipe="features", settings={}, error=f"No {MARKUP}")
    verdict = run_gate(predictions["strong"]["test"], predictions["weak"]["test"], metric=metric)
    result = RunResult(
        run="r1",
        project="demo",
        status="running",
        started_at=datetime(2026, 1, 1, tzinfo=UTC),
        metric=metric,
        candidates=[*trained, failed],
        winner="strong",
        gate=GateResult(**verdict.model_dump(mode="json"), version=2),
    )
    return result, snapshot, predictions


@pytest.fixture(scope="module")
def snapshot(tmp_path_factory):
    directory = tmp_path_factory.mktemp("shapes")
    write_shapes(directory / "data", per_class=100)
    (directory / "data/disc").rename(directory / "data" / MARKUP)
    (directory / "data/square").rename(directory / "data" / TEMPLATE)
    (directory / "data" / TEMPLATE / '"><b onclick=x>.png').write_bytes(b"not an image")
    return create_snapshot(directory)


@pytest.fixture(scope="module")
def run(snapshot):
    return simulate_run(snapshot, separation=1.5)


@pytest.fixture(scope="module")
def page(run):
    return Page(reporting.render_report(*run))


def test_report_starts_with_decision_and_reason(run, page):
    assert page.text.index(run[0].gate.reason) < page.text.index("Evidence") < 600


def test_candidates_are_ranked_with_interval_time_size_and_failures(run, page):
    table = page.text[page.text.index("Candidates") :]
    strong = run[0].candidates[1]
    assert table.index("strong winner") < table.index("weak")
    assert re.search(rf"{strong.test.accuracy:.1%} [\d.]+% to [\d.]+%", table)
    assert "61 s 12,345 2.5 MB" in table
    assert f"broken failed. No {MARKUP}" in table
    assert table.count("Overfits") == 1
    assert table.count("Learning rate") == 2


def test_overfitting_advice_omits_augmentation_that_is_in_use(run):
    result, snapshot, predictions = run
    overfit = {"epochs": make_epochs([1, 0.5], [1, 0.9], 0.99, 0.7)}
    for augment in (None, {"flip": True}):
        candidates = [
            item.model_copy(update=overfit | {"settings": {"augment": augment}})
            for item in result.candidates
        ]
        changed_result = result.model_copy(update={"candidates": candidates})
        summary, *_ = summarise_candidates(changed_result, snapshot, predictions)
        assert ("augmentation" in summary.overfitting) == (augment is None)


def test_report_escapes_user_text(page):
    for name in (MARKUP, TEMPLATE, '"><b onclick=x>.png'):
        assert name in page.text
    assert not [tag for tag, attributes in page.tags if tag == "script" or "onclick" in attributes]


def test_report_is_self_contained(page):
    links = [a[key] for _, a in page.tags for key in ("src", "href") if key in a]
    assert links
    assert all(link.startswith("data:image/") for link in links)
    assert "url(" not in page.html


def test_no_test_example_is_shown(snapshot, page):
    shown = {attributes["alt"] for tag, attributes in page.tags if tag == "img"}
    assert shown <= set(snapshot.get_examples("validation").inputs)


def test_errors_are_sorted_by_confidence_with_matching_thumbnails(snapshot):
    validation = simulate_predictions(snapshot, "validation", separation=0.5)
    wrong = validation.truth != validation.predicted
    mistakes = find_worst_errors(
        CLASSIFICATION, snapshot, validation.select_rows(np.arange(len(validation))[::-1])
    )

    expected = sorted(validation.probabilities[wrong].max(axis=1), reverse=True)[:16]
    assert [mistake.certainty for mistake in mistakes] == [f"{value:.1%}" for value in expected]
    for mistake in mistakes:
        picture = Image.open(io.BytesIO(base64.b64decode(mistake.example.uri.split(",")[1])))
        original = Image.open(f"{snapshot.source}/{mistake.example.input}")
        assert np.array_equal(picture.convert("RGB"), original.convert("RGB"))
        assert mistake.example.input.startswith(mistake.truth)


@pytest.mark.parametrize("metric", ["balanced_accuracy", "macro_f1", "log_loss", "roc_auc"])
def test_report_renders_perfect_model_for_each_metric(snapshot, metric):
    text = Page(reporting.render_report(*simulate_run(snapshot, separation=20, metric=metric))).text
    assert "No errors." in text
    assert not re.search(r"\b(nan|inf)\b", text)


def test_report_shows_veto_and_approval_command(run):
    labels = np.repeat([0, 1], [900, 100])
    challenger, champion = (3 * np.eye(2)[np.repeat([0, 1], [n, 1000 - n])] for n in (920, 800))
    reasons = [ApprovalReason("the data source changed", invalidates_comparison=True)]
    verdict = run_gate(
        make_predictions(labels, challenger),
        make_predictions(labels, champion),
        approval_reasons=reasons,
    )
    result = run[0].model_copy(update={"gate": GateResult(**verdict.model_dump(), version=7)})
    text = Page(reporting.render_report(result, *run[1:])).text
    assert "trainshed promote demo 7" in text
    assert "Veto: recall on class1 the champion's is 100.0% 100 80.0%" in text


def test_report_with_200_classes_is_under_10_mb(tmp_path):
    rng = np.random.default_rng(0)
    for label in range(200):
        (directory := tmp_path / "data" / f"species {label}").mkdir(parents=True)
        for number in range(10):
            # Noise is incompressible, so it gives the largest thumbnails.
            noise = rng.integers(256, size=(64, 64, 3), dtype=np.uint8)
            Image.fromarray(noise).save(directory / f"{number}.bmp")
    page = Page(reporting.render_report(*simulate_run(create_snapshot(tmp_path), separation=3)))

    assert len(page.html.encode()) < 10e6
    assert "the 20 most confused of 200 classes" in page.text
    assert all(f"species {label} " in page.text for label in range(200))


def test_confusion_has_true_classes_in_rows(page):
    labels = np.array([0, 0, 0, 0, 1])
    matrix = ConfusionMatrix.from_predictions(
        IndexedPredictions.from_predictions(make_predictions(labels, np.eye(2)[[0, 1, 1, 1, 1]]))
    )
    assert matrix.rows == [[(1, 0.25), (3, 0.75)], [(0, 0.0), (1, 1.0)]]
    assert page.text.index("Predicted class") < page.text.index("True class")


def test_large_confusion_matrix_keeps_most_confused_pair():
    labels = np.arange(1200).repeat(4)
    predictions = make_predictions(
        labels, np.eye(1200, dtype=np.float32)[np.where(labels == 47, 33, labels)]
    )
    matrix = ConfusionMatrix.from_predictions(IndexedPredictions.from_predictions(predictions))
    assert matrix.confused_pairs == [("class47", "class33", 4, 1.0)]
    assert matrix.rows[matrix.labels.index("class47")][matrix.labels.index("class33")] == (4, 1.0)
    alpha = np.asarray(Image.open(io.BytesIO(base64.b64decode(matrix.heatmap_uri.split(",")[1]))))[
        ..., 3
    ]
    assert (alpha.shape, np.argwhere(alpha * (1 - np.eye(1000))).tolist()) == (
        (1000, 1000),
        [[39, 27]],
    )


def test_calibration_error_weights_bins_by_example_count():
    # Three predictions at 75% with one correct, and one correct prediction at 99%.
    logits = np.log([[0.75, 0.25]] * 3 + [[0.99, 0.01]])
    reliability = ReliabilityDiagram.from_predictions(
        IndexedPredictions.from_predictions(make_predictions(np.array([0, 1, 1, 0]), logits))
    )
    assert reliability.calibration_error == pytest.approx((3 * (0.75 - 1 / 3) + 0.01) / 4)


@pytest.mark.parametrize(
    ("epochs", "expected"),
    [
        (make_epochs([1, 0.5, 0.1], [1, 0.6, 0.9]), "rose from 0.600 at epoch 2 to 0.900"),
        (make_epochs([1, 0.1], [1, 0.6], accuracy=0.99, val_accuracy=0.7), "accuracy is 99.0%"),
        (make_epochs([1, 0.5, 0.3], [1, 0.5, 0.52]), None),
        (make_epochs([0.1, 0.01], [0.01, 0.02]), None),
        (make_epochs([1, 0.5, 2], [1, 0.6, 2]), None),
        (make_epochs([1, 0.5], [None, None]), None),
        ([], None),
    ],
    ids=["loss rises", "gap", "noise", "tiny losses", "diverges", "no validation", "no epochs"],
)
def test_overfitting_warning(epochs, expected):
    actual = describe_overfitting(epochs)
    assert expected in actual if expected else actual is None


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(-(10**9), 10**9).map(lambda n: n / 1e6), min_size=1, max_size=4))
def test_axis_covers_values_with_2_to_7_ticks(values):
    axis = Axis.from_values(values)
    assert 2 <= len(axis.ticks) <= 7
    assert all(0 <= axis.get_position(value) <= 100 for value in values)
