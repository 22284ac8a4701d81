"""Seeded simulations of the gate, compared with promoting whichever score is higher.

python -m benchmarks.gate
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import optimize, special, stats
from threadpoolctl import threadpool_limits

from trainshed.evaluation.decision import decide_promotion
from trainshed.evaluation.settings import GateSettings
from trainshed.evaluation.verdict import Verdict
from trainshed.problems.classification.calibration import fit_calibration
from trainshed.problems.classification.scoring import (
    IndexedPredictions,
    compute_scores,
    select_default_metric,
)
from trainshed.problems.predictions import Predictions

TRIAL_COUNT = 2000
YEAR_COUNT = 20
# Relative reduction in true error rate at which a challenger counts as better.
MIN_ERROR_REDUCTION = 0.1


def make_predictions(
    labels: np.ndarray,
    logits: np.ndarray,
    classes: Sequence[str] | None = None,
    weights: Sequence[float] = (1,),
) -> Predictions:
    """Build `Predictions` from logits. `classes` may include classes unknown to the model."""
    class_count = logits.shape[1]
    names = np.array([*classes] if classes else [f"class{i}" for i in range(class_count)])
    p = special.softmax(logits, axis=1).astype(np.float32)
    predicted = names[(p * weights).argmax(axis=1)]
    ids = np.arange(len(labels)).astype(str)
    return Predictions(tuple(names[:class_count].tolist()), ids, names[labels], predicted, p)


def make_calibrated_logits(labels: np.ndarray, noise: np.ndarray, separation: float) -> np.ndarray:
    """Return logits calibrated for balanced classes: a margin of `separation` over unit noise."""
    return separation * (noise + separation * np.eye(noise.shape[1])[labels])


def run_gate(challenger: Predictions, champion: Predictions | None, **overrides: object) -> Verdict:
    """Call the gate; the defaults are singleton groups, no newer examples and accuracy."""
    size = len(challenger)
    defaults: dict = {
        "groups": np.arange(size),
        "newer": np.zeros(size, bool),
        "metric": "accuracy",
        "settings": GateSettings(),
    }
    return decide_promotion(challenger, champion, **defaults | overrides)


def has_higher_score(challenger: Predictions, champion: Predictions, metric: str) -> bool:
    return getattr(compute_scores(challenger), metric) > getattr(compute_scores(champion), metric)


@dataclass(frozen=True)
class EqualModelScenario:
    """Two models whose true accuracy and true log loss are the same."""

    title: str
    counts: tuple[int, ...]
    """Independent test examples in each class."""
    separation: float
    copies: int = 1
    champion_scale: float = 1
    """Below 1, both models predict the same labels: the champion's logits are scaled by this, and
    the challenger's by the factor above 1 that gives the same log loss."""
    calibrated: bool = False
    """Each is calibrated on as many validation examples, so they are only equal on average."""

    @cached_property
    def challenger_scale(self) -> float:
        margins = stats.norm(self.separation**2, self.separation * np.sqrt(2)).ppf(
            np.arange(0.5, 1e5) / 1e5
        )

        def compute_loss(scale: float) -> float:
            return np.minimum(np.logaddexp(0, -scale * margins), -np.log(1e-7)).mean()

        return optimize.brentq(
            lambda scale: compute_loss(scale) - compute_loss(self.champion_scale), 1, 10
        )

    def sample_logits(self, labels: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        """Return the challenger's and the champion's logits."""
        shared, *independent = rng.standard_normal((3, len(labels), len(self.counts)), np.float32)
        if self.champion_scale < 1:
            return [
                s * make_calibrated_logits(labels, shared, self.separation)
                for s in (self.challenger_scale, self.champion_scale)
            ]
        # Two training runs of one recipe have correlated errors.
        return [
            make_calibrated_logits(labels, 0.8 * shared + 0.6 * noise, self.separation)
            for noise in independent
        ]

    def run_trial(self, rng: np.random.Generator) -> tuple[bool, bool, bool]:
        """Return whether the gate, a plain paired t-test and the higher-score rule promote."""
        labels = rng.permutation(np.repeat(np.arange(len(self.counts)), self.counts))
        groups = np.arange(len(labels)).repeat(self.copies)
        class_counts, metric = np.array(self.counts), select_default_metric(self.counts)
        fits = [(1.0, np.log(class_counts))] * 2
        if self.calibrated:
            fits = [fit_calibration(logits, labels) for logits in self.sample_logits(labels, rng)]
        challenger, champion = (
            make_predictions(labels, scale * logits + bias, weights=1 / class_counts).select_rows(
                groups
            )
            for (scale, bias), logits in zip(fits, self.sample_logits(labels, rng), strict=True)
        )
        verdict = run_gate(
            challenger, champion, groups=groups, newer=groups < len(labels) / 4, metric=metric
        )
        losses = (
            IndexedPredictions.from_predictions(model).compute_log_losses()
            for model in (challenger, champion)
        )
        t_test_passes = stats.ttest_rel(*losses, alternative="less").pvalue < 0.05
        return (
            verdict.decision == "promoted",
            t_test_passes,
            has_higher_score(challenger, champion, metric),
        )


EQUAL_MODEL_SCENARIOS = (
    EqualModelScenario("2 classes, 1,000 examples", (500,) * 2, 2.5),
    EqualModelScenario("10 classes, 1,000 examples", (100,) * 10, 3),
    EqualModelScenario("200 classes, 2,000 examples", (10,) * 200, 4),
    EqualModelScenario("2 classes, 30 examples", (15,) * 2, 2.5),
    EqualModelScenario("2 classes at 20:1, 1,050 examples", (1000, 50), 2.5),
    EqualModelScenario("10 classes, 100 examples with 10 copies each", (10,) * 10, 3, copies=10),
    EqualModelScenario(
        "2 classes, 100 examples, 99.98% right, calibrated", (50,) * 2, 5, calibrated=True
    ),
    EqualModelScenario(
        "2 classes, 1,000 examples, 99.5% right, 1.6 × logits", (500,) * 2, 3.64, champion_scale=0.8
    ),
    EqualModelScenario("The same, 5 × logits", (500,) * 2, 3.64, champion_scale=0.5),
)


def simulate_promotion_rates(scenario: EqualModelScenario, trial_count: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    return np.mean([scenario.run_trial(rng) for _ in range(trial_count)], axis=0)


def simulate_worse_model_rate(scenario: EqualModelScenario, trial_count: int) -> float:
    """Return the promotion rate of a challenger with more data and a tenth more errors."""
    rng, class_count = np.random.default_rng(0), len(scenario.counts)
    quantiles = stats.norm.ppf(np.arange(0.5, 1e4) / 1e4)

    def compute_error(separation: float) -> float:
        return 1 - np.mean(special.ndtr(quantiles + separation) ** (class_count - 1))

    error = (1 + MIN_ERROR_REDUCTION) * compute_error(scenario.separation)
    worse = optimize.brentq(lambda value: compute_error(value) - error, 0, scenario.separation)
    promotion_count = 0
    for _ in range(trial_count):
        labels = rng.permutation(np.repeat(np.arange(class_count), scenario.counts))
        shared, *independent = rng.standard_normal((3, len(labels), class_count))
        challenger, champion = (
            make_predictions(
                labels, make_calibrated_logits(labels, 0.8 * shared + 0.6 * noise, value)
            )
            for noise, value in zip(independent, (worse, scenario.separation), strict=True)
        )
        newer = np.arange(len(labels)) < len(labels) / 4
        verdict = run_gate(challenger, champion, newer=newer, has_more_data=True)
        promotion_count += verdict.decision == "promoted"
    return promotion_count / trial_count


WORSE_MODEL_SCENARIOS = (
    EqualModelScenario("2 classes, 100 examples, 90% right", (50,) * 2, 1.8),
    EqualModelScenario("2 classes, 1,000 examples, 76% right", (500,) * 2, 1),
    EqualModelScenario("2 classes, 1,000 examples, 99% right", (500,) * 2, 3.3),
    EqualModelScenario("2 classes, 10,000 examples, 76% right", (5000,) * 2, 1),
    EqualModelScenario("10 classes, 1,000 examples, 90% right", (100,) * 10, 3),
)

SHUFFLED_LABEL_SCENARIOS = {
    "2 classes, 10 examples": (5,) * 2,
    "2 classes, 1,000 examples": (500,) * 2,
    "2 classes at 20:1, 210 examples": (200, 10),
    "10 classes, 1,000 examples": (100,) * 10,
    "200 classes, 2,000 examples": (10,) * 200,
}


def simulate_shuffled_label_rate(counts: Sequence[int], trial_count: int) -> float:
    """Return the rate at which a random classifier is promoted as the first champion."""
    rng = np.random.default_rng(0)
    labels = np.repeat(np.arange(len(counts)), counts)
    models = (
        make_predictions(labels, rng.normal(size=(len(labels), len(counts))))
        for _ in range(trial_count)
    )
    return float(np.mean([run_gate(model, None).decision == "promoted" for model in models]))


@dataclass(frozen=True)
class LinearModel:
    week: int
    coefficients: np.ndarray
    intercepts: np.ndarray

    def predict(self, inputs: np.ndarray, labels: np.ndarray) -> Predictions:
        return make_predictions(labels, inputs @ self.coefficients + self.intercepts)


@dataclass
class Population:
    """A large sample of future examples: each is its class's centre plus fixed noise."""

    noise: np.ndarray
    labels: np.ndarray
    centres: np.ndarray
    _noise_scores: dict[int, np.ndarray] = field(default_factory=dict)

    def compute_error_rate(self, model: LinearModel) -> float:
        if model.week not in self._noise_scores:
            self._noise_scores[model.week] = self.noise @ model.coefficients
        offsets = self.centres @ model.coefficients + model.intercepts
        scores = self._noise_scores[model.week] + offsets[self.labels]
        return np.mean(scores.argmax(axis=1) != self.labels)


Examples = tuple[np.ndarray, np.ndarray]


def corrupt_labels(inputs: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> Examples:
    """Shuffle half of the labels."""
    return inputs, np.where(rng.random(len(labels)) < 0.5, rng.permutation(labels), labels)


def fail_fit(inputs: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> Examples:
    """Fit three examples of each class."""
    rows = np.concatenate([np.flatnonzero(labels == label)[:3] for label in np.unique(labels)])
    return inputs[rows], labels[rows]


def break_feed(inputs: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> Examples:
    """Zero half of the columns."""
    return inputs * (rng.random(inputs.shape[1]) < 0.5), labels


FAULTS = (corrupt_labels, fail_fit, break_feed)
BAD_WEEK_RATE = 0.1


@dataclass(frozen=True)
class RetrainingScenario:
    """Gaussian classes. Each week adds examples and trains a nearest-centroid model."""

    title: str
    classes: int
    distance: float
    """Distance of each class centre from the origin."""
    initial_count: int
    weekly_count: int
    annual_rotation: float = 0
    """Rotation of the class centres per year, in radians."""
    dimensions: int = 100
    bad_week_rate: float = 0
    """The fraction of weeks with one of `FAULTS`, which affects that week's training alone."""

    def simulate_weeks(
        self, seed: int
    ) -> Iterator[tuple[LinearModel, tuple[np.ndarray, ...], Population]]:
        """Yield each week's model, cumulative test set and a large population sample."""
        rng = np.random.default_rng(seed)
        start, orthogonal = np.eye(2 * self.classes, self.dimensions).reshape(2, self.classes, -1)
        fault_rng = np.random.default_rng([seed, 1])
        future_labels = rng.integers(self.classes, size=20_000)
        future = rng.standard_normal((len(future_labels), self.dimensions))
        population = Population(future, future_labels, start)
        inputs, labels, arrival_weeks = (
            np.empty((0, self.dimensions)),
            np.empty(0, int),
            np.empty(0),
        )
        for week in range(53):
            angle = self.annual_rotation * week / 52
            centres = self.distance * (np.cos(angle) * start + np.sin(angle) * orthogonal)
            new_labels = rng.integers(
                self.classes, size=self.weekly_count if week else self.initial_count
            )
            inputs = np.vstack([inputs, rng.normal(centres[new_labels])])
            labels, arrival_weeks = (
                np.append(labels, new_labels),
                np.append(arrival_weeks, np.full(len(new_labels), week)),
            )
            bucket = np.arange(len(labels)) % 20
            train, validation, test = (
                np.flatnonzero(bucket > 5),
                bucket < 3,
                (bucket >= 3) & (bucket <= 5),
            )
            # Bootstrap resampling simulates the variance between training runs.
            sample = rng.choice(train, len(train))
            train_inputs, train_labels = inputs[sample], labels[sample]
            if week and fault_rng.random() < self.bad_week_rate:
                fault = FAULTS[fault_rng.integers(len(FAULTS))]
                train_inputs, train_labels = fault(train_inputs, train_labels, fault_rng)
            means = np.array([train_inputs[train_labels == c].mean(0) for c in range(self.classes)])
            model = _fit_calibrated_model(week, means, inputs[validation], labels[validation])
            population.centres = centres
            yield model, (inputs[test], labels[test], arrival_weeks[test]), population


def _fit_calibrated_model(
    week: int, means: np.ndarray, inputs: np.ndarray, labels: np.ndarray
) -> LinearModel:
    offsets = -(means**2).sum(axis=1) / 2
    scale, bias = fit_calibration(inputs @ means.T + offsets, labels)
    return LinearModel(week, scale * means.T, scale * offsets + bias)


RETRAINING_SCENARIOS = (
    RetrainingScenario("Growth, 10 classes", 10, 3, initial_count=500, weekly_count=100),
    RetrainingScenario(
        "Growth, 2 classes, near 99%", 2, 3.6, initial_count=200, weekly_count=100, dimensions=300
    ),
    RetrainingScenario(
        "Drift, 10 classes", 10, 3, initial_count=3000, weekly_count=200, annual_rotation=1.5
    ),
)


@dataclass
class PromotionHistory:
    """Outcomes of one promotion rule over the simulated years."""

    errors: list[float] = field(default_factory=list)
    """The serving model's true error, each week."""
    error_changes: list[float] = field(default_factory=list)
    """Each promotion's change in true error."""
    delays: list[int] = field(default_factory=list)
    """Weeks for which a better model was rejected, recorded at each promotion or year end."""


@threadpool_limits.wrap(1, "blas")
def simulate_retraining(
    scenario: RetrainingScenario, year_count: int
) -> dict[str, PromotionHistory]:
    histories = {
        "gate": PromotionHistory(),
        "higher score": PromotionHistory(),
        "always": PromotionHistory(),
    }
    for seed in range(year_count):
        champions: dict[str, LinearModel] = {}
        weeks_delayed = dict.fromkeys(histories, 0)
        for model, (inputs, labels, arrival_weeks), population in scenario.simulate_weeks(seed):
            challenger_test, error = (
                model.predict(inputs, labels),
                population.compute_error_rate(model),
            )
            for rule, history in histories.items():
                champion = champions.setdefault(rule, model)
                if champion is model:
                    continue
                champion_test, champion_error = (
                    champion.predict(inputs, labels),
                    population.compute_error_rate(champion),
                )
                if rule == "gate":
                    promote = (
                        run_gate(
                            challenger_test,
                            champion_test,
                            newer=arrival_weeks > champion.week,
                            has_more_data=True,
                        ).decision
                        == "promoted"
                    )
                else:
                    promote = rule == "always" or has_higher_score(
                        challenger_test, champion_test, "accuracy"
                    )
                better = error < (1 - MIN_ERROR_REDUCTION) * champion_error
                history.errors.append(error if promote else champion_error)
                weeks_delayed[rule] += better and not promote
                if (promote or model.week == 52) and (better or weeks_delayed[rule]):
                    history.delays.append(weeks_delayed[rule])
                if promote:
                    history.error_changes.append(error - champion_error)
                    champions[rule], weeks_delayed[rule] = model, 0
    return histories


def main() -> None:
    print("| Equal models | Gate | Plain t-test | Higher score |")
    for scenario in EQUAL_MODEL_SCENARIOS:
        _print_row(
            scenario.title,
            *(f"{rate:.1%}" for rate in simulate_promotion_rates(scenario, TRIAL_COUNT)),
        )
    print("\n| Shuffled labels | Gate |")
    for title, counts in SHUFFLED_LABEL_SCENARIOS.items():
        _print_row(title, f"{simulate_shuffled_label_rate(counts, TRIAL_COUNT):.1%}")
    print("\n| A tenth more errors, and more data | Gate |")
    for worse_scenario in WORSE_MODEL_SCENARIOS:
        rate = simulate_worse_model_rate(worse_scenario, TRIAL_COUNT)
        _print_row(worse_scenario.title, f"{rate:.1%}")
    print(
        "\n| Year | Rule | Promotions | Of a worse model | Wait, median | 90% | Mean error | With "
        "bad weeks |"
    )
    for scenario in RETRAINING_SCENARIOS:
        faulty = simulate_retraining(replace(scenario, bad_week_rate=BAD_WEEK_RATE), YEAR_COUNT)
        for rule, history in simulate_retraining(scenario, YEAR_COUNT).items():
            promotions, worse = (
                len(history.error_changes),
                sum(step > 0 for step in history.error_changes),
            )
            delays = np.quantile(history.delays or [0], [0.5, 0.9], method="higher")
            cells = f"{promotions / YEAR_COUNT:.1f}", f"{worse / YEAR_COUNT:.2f}", *map(str, delays)
            _print_row(
                scenario.title,
                rule,
                *cells,
                *(f"{np.mean(item.errors):.2%}" for item in (history, faulty[rule])),
            )


def _print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
