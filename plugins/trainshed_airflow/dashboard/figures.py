"""Values shown on the dashboard pages, computed from the database."""

from dataclasses import dataclass
from datetime import datetime
from typing import Self

from sqlalchemy import select

from trainshed.common.concurrency import map_in_threads
from trainshed.common.errors import InputError, TrainshedError
from trainshed.database.context import StorageContext
from trainshed.database.tables import epochs, get_utc_now
from trainshed.evaluation.measurement import ProductionScore
from trainshed.registry.journal import check_consistency
from trainshed.reporting.candidates import build_training_curves
from trainshed.reporting.charts import Axis, Chart
from trainshed.results.attention import AttentionItem, Urgency
from trainshed.results.overview import RowDict
from trainshed.results.run_result import EpochResult, RunResult

CSS_CLASS_BY_URGENCY = {
    Urgency.FAILURE: "failed",
    Urgency.PRODUCTION: "pending",
    Urgency.DECISION: "pending",
    Urgency.FINDING: "kept",
}
AGE_UNIT_SECONDS = (("day", 86400), ("hour", 3600), ("minute", 60))


def get_project_health(summary: RowDict) -> tuple[str, str]:
    """Return the project's most urgent status label and its CSS class."""
    items, is_running = summary["attention"], (summary["last_run"] or {}).get("status") == "running"
    if items and not (is_running and items[0].urgency == Urgency.FINDING):
        return items[0].label, CSS_CLASS_BY_URGENCY[items[0].urgency]
    return ("training", "running") if is_running else ("healthy", "promoted")


def add_storage_faults(storage: StorageContext, summaries: list[RowDict]) -> None:
    """Add an attention item to each summary whose project the store can't confirm."""

    def find_mismatch(summary: RowDict) -> str | None:
        try:
            check_consistency(storage, summary["project"])
        except InputError as error:
            return str(error)
        return None

    try:
        messages, label = list(map_in_threads(find_mismatch, summaries, 4)), "store mismatch"
    except (TrainshedError, OSError) as error:
        message = f"The store can't be read, so reports and models are unavailable: {error}"
        messages, label = [message] * len(summaries), "store unavailable"
    for summary, text in zip(summaries, messages, strict=True):
        if text:
            item = AttentionItem(
                project=summary["project"],
                urgency=Urgency.FAILURE,
                label=label,
                kind="storage_fault",
                message=text,
                remedy="`trainshed doctor` has the details.",
            )
            summary["attention"].insert(0, item)


def format_age(timestamp: datetime) -> str:
    seconds = (get_utc_now() - timestamp).total_seconds()
    for unit, unit_seconds in AGE_UNIT_SECONDS:
        if count := int(seconds // unit_seconds):
            return f"{count} {unit}{'s' * (count != 1)}"
    return "under a minute"


@dataclass(frozen=True)
class ScoreTimeline:
    metric: str
    axis: Axis
    points: list[tuple[float, float, RowDict]]
    """(x, y, run), with x and y in percent of the plot size from its top left corner."""
    marks: list[tuple[float, RowDict]]
    """(x, event) for each champion change that the gate did not make."""
    start_time: datetime
    end_time: datetime

    @classmethod
    def from_history(cls, history: list[RowDict], events: list[RowDict]) -> Self | None:
        metric = history[-1]["metric"] if history else ""
        if not (history := [run for run in history if run[metric] is not None]):
            return None
        axis = Axis.from_values(run[metric] for run in history)
        start_time = history[0]["started_at"]
        events = [event for event in events if event["at"] >= start_time]
        end_time = max([history[-1]["started_at"], *(event["at"] for event in events)])

        def get_x(time: datetime) -> float:
            time_span = end_time - start_time
            return round(100 * ((time - start_time) / time_span), 2) if time_span else 50

        points = [
            (get_x(run["started_at"]), 100 - axis.get_position(run[metric]), run) for run in history
        ]
        marks = [(get_x(event["at"]), event) for event in events]
        return cls(metric, axis, points, marks, start_time, end_time)


@dataclass(frozen=True)
class ProductionChart:
    """Coordinates are in percent of the plot size, from its top left corner."""

    metric: str
    axis: Axis
    points: list[tuple[float, ProductionScore]]

    @classmethod
    def from_scores(cls, scores: list[ProductionScore]) -> Self | None:
        """Chart those of `scores`, oldest first, that have the metric of the newest."""
        if not (scores := [score for score in scores if score.metric == scores[-1].metric]):
            return None
        values = (value for score in scores for value in (score.low, score.high, score.reported))
        start_time = scores[0].predicted_at
        time_span = scores[-1].predicted_at - start_time
        points = [
            (
                round(100 * (score.predicted_at - start_time) / time_span, 2) if time_span else 50,
                score,
            )
            for score in scores
        ]
        return cls(scores[0].metric, Axis.from_values(x for x in values if x is not None), points)

    @property
    def reported_line(self) -> list[tuple[float, float]]:
        """A step function: each reported score holds until the next prediction run."""
        edges = [0, *(x for x, _ in self.points[1:]), 100]
        return [
            (x, self.get_y(score.reported))
            for index, (_, score) in enumerate(self.points)
            if score.reported is not None
            for x in edges[index : index + 2]
        ]

    def get_y(self, value: float) -> float:
        return round(100 - self.axis.get_position(value), 2)


def build_learning_curves(storage: StorageContext, result: RunResult) -> dict[str, list[Chart]]:
    """Return charts by candidate name, from the epoch rows for candidates still in training."""
    rows = storage.database.fetch_rows(
        select(epochs).where(epochs.c.run == result.run).order_by(epochs.c.epoch)
    )
    return {
        candidate.name: build_training_curves(
            candidate.epochs
            or [EpochResult.model_validate(row) for row in rows if row.candidate == candidate.name]
        )
        for candidate in result.candidates
    }
