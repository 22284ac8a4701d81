"""SQLAlchemy table definitions. A test checks that they match the migrations."""

import math
from datetime import UTC, datetime
from typing import Any

import sqlalchemy
from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Table,
    TypeDecorator,
)

metadata = MetaData()
# Do not use SQL JSON operators on these columns: Postgres fails on the whole document if any string
# contains a NUL or a lone surrogate, as a file name may.
JsonDocument = JSON(none_as_null=True)


def get_utc_now() -> datetime:
    return datetime.now(UTC)


class UtcDateTime(TypeDecorator[datetime]):
    """A datetime that is read back in UTC; SQLite does not store the time zone."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: Any) -> datetime | None:
        if value is None:
            return None
        return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)


def escape_for_database(text: str) -> str:
    """Escape NULs and lone surrogates, which file names may contain and databases reject."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\0")


class EscapedText(TypeDecorator[str]):
    impl = sqlalchemy.Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Any) -> str | None:
        return value and escape_for_database(value)


class FiniteFloat(TypeDecorator[float]):
    """Stores non-finite values as NULL. Postgres would sort NaN above every number."""

    impl = Double
    cache_ok = True

    def process_bind_param(self, value: float | None, dialect: Any) -> float | None:
        return float(value) if value is not None and math.isfinite(value) else None


projects = Table(
    "projects",
    metadata,
    Column("name", EscapedText, primary_key=True),
    Column("has_file", Boolean, nullable=False),
)

runs = Table(
    "runs",
    metadata,
    Column("id", EscapedText, primary_key=True),
    Column("project", EscapedText, ForeignKey("projects.name"), nullable=False),
    Column("kind", EscapedText, nullable=False),  # the name of a pipeline
    Column("origin", EscapedText, nullable=False, unique=True),
    Column("request", JsonDocument, nullable=False),
    Column("status", EscapedText, nullable=False),  # running, succeeded, unchanged or failed
    Column("error", EscapedText),
    Column("snapshot", EscapedText),
    Column("metric", EscapedText),
    Column("fingerprint", EscapedText),  # set once every candidate has been judged
    Column("same_as", EscapedText),  # id of an earlier run with the same fingerprint
    Column("winner", EscapedText),
    Column("decision", EscapedText),
    Column("reason", EscapedText),
    Column("evidence", JsonDocument),
    Column("version", Integer),
    Column("report", EscapedText),
    Column("started_at", UtcDateTime, nullable=False),
    Column("finished_at", UtcDateTime),
    Index("runs_by_project", "project", "started_at"),
)

steps = Table(
    "steps",
    metadata,
    Column("run", EscapedText, ForeignKey("runs.id"), primary_key=True),
    Column("step", EscapedText, primary_key=True),
    Column("part", EscapedText, primary_key=True),
    Column("attempt", Integer, nullable=False),
    Column("status", EscapedText, nullable=False),  # running, done or failed
    Column("error", EscapedText),
    Column("final", Boolean, nullable=False),
    Column("result", JsonDocument),
    Column("seconds", Double, nullable=False),  # total of all attempts
    Column("cpus", Integer, nullable=False),
    Column("gpus", Integer, nullable=False),
    Column("started_at", UtcDateTime, nullable=False),
    Column("finished_at", UtcDateTime),
)

models = Table(
    "models",
    metadata,
    Column("id", EscapedText, primary_key=True),  # the model's key prefix in the store
    Column("run", EscapedText, ForeignKey("runs.id"), nullable=False),
    Column("work_key", EscapedText, nullable=False, index=True),
    Column("sha256", JsonDocument, nullable=False),  # by file name
    Column("card", JsonDocument, nullable=False),
    Column("bytes", BigInteger, nullable=False),
    Column("parameters", BigInteger, nullable=False),
    Column("seconds", Double, nullable=False),
    Column("weights", EscapedText),
    Column("software", JsonDocument, nullable=False),
    Column("hardware", JsonDocument, nullable=False),
    Column("removed", Boolean, nullable=False),
)

candidates = Table(
    "candidates",
    metadata,
    Column("run", EscapedText, ForeignKey("runs.id"), primary_key=True),
    Column("name", EscapedText, primary_key=True),
    Column("position", Integer, nullable=False),
    Column("recipe", EscapedText, nullable=False),
    Column("backbone", EscapedText),
    Column("settings", JsonDocument, nullable=False),
    Column("model", EscapedText, ForeignKey("models.id")),
)

epochs = Table(
    "epochs",
    metadata,
    Column("run", EscapedText, ForeignKey("runs.id"), primary_key=True),
    Column("candidate", EscapedText, primary_key=True),
    Column("epoch", Integer, primary_key=True),
    Column("phase", EscapedText),
    Column("loss", FiniteFloat),
    Column("accuracy", FiniteFloat),
    Column("val_loss", FiniteFloat),
    Column("val_accuracy", FiniteFloat),
    Column("learning_rate", FiniteFloat),
    Column("seconds", FiniteFloat),
    Column("val_gain", FiniteFloat),  # 1 - calibrated loss / loss of the best constant
)

scores = Table(
    "scores",
    metadata,
    Column("model", EscapedText, ForeignKey("models.id"), primary_key=True),
    Column("target", EscapedText, primary_key=True, server_default="label"),
    Column("split", EscapedText, primary_key=True),
    Column("examples", Integer, nullable=False),
    Column("labels", JsonDocument, nullable=False),
    Column("confusion", JsonDocument, nullable=False),  # rows true, columns predicted
    Column("position", Integer, nullable=False, server_default="0"),  # index of the target
)

metric_scores = Table(
    "metric_scores",
    metadata,
    Column("model", EscapedText, ForeignKey("models.id"), primary_key=True),
    Column("target", EscapedText, primary_key=True),
    Column("split", EscapedText, primary_key=True),
    Column("metric", EscapedText, primary_key=True),
    Column("value", FiniteFloat),  # NULL where the metric is undefined
)

class_scores = Table(
    "class_scores",
    metadata,
    Column("model", EscapedText, ForeignKey("models.id"), primary_key=True),
    Column("target", EscapedText, primary_key=True, server_default="label"),
    Column("split", EscapedText, primary_key=True),
    Column("name", EscapedText, primary_key=True),
    Column("precision", Double),
    Column("recall", Double),
    Column("f1", Double),
    Column("support", Integer, nullable=False),
)

# Versions and history have no foreign key to runs, so they can be recovered from the store alone.
versions = Table(
    "versions",
    metadata,
    Column("project", EscapedText, ForeignKey("projects.name"), primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("status", EscapedText, nullable=False),
    Column("reason", EscapedText, nullable=False),
    Column("lineage", JsonDocument, nullable=False),
    Column("candidate", EscapedText, nullable=False),
    Column("test_accuracy", Double),
    Column("created_at", UtcDateTime, nullable=False),
    Column("changed_at", UtcDateTime, nullable=False),
)

history = Table(
    "history",
    metadata,
    Column("project", EscapedText, ForeignKey("projects.name"), primary_key=True),
    Column("sequence", Integer, primary_key=True),
    Column("action", EscapedText, nullable=False),
    Column("version", Integer, nullable=False),
    Column("who", EscapedText, nullable=False),
    Column("why", EscapedText, nullable=False),
    Column("at", UtcDateTime, nullable=False),
)

run_findings = Table(
    "run_findings",
    metadata,
    Column("run", EscapedText, ForeignKey("runs.id"), primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("step", EscapedText, nullable=False),
    Column("part", EscapedText, nullable=False),
    Column("kind", EscapedText, nullable=False),
    Column("subject", EscapedText, nullable=False),
    Column("message", EscapedText, nullable=False),
    Column("remedy", EscapedText, nullable=False),
    Column("blocks_promotion", Boolean, nullable=False),
    Column("accepted", Boolean, nullable=False),  # kept for later runs that reuse the job's output
)

drift_checks = Table(
    "drift_checks",
    metadata,
    Column("run", EscapedText, ForeignKey("runs.id"), primary_key=True),
    Column("inputs", BigInteger, nullable=False),
    Column("unreadable", BigInteger, nullable=False),
    Column("raised", Boolean, nullable=False),
    Column("reason", EscapedText, nullable=False),
    Column("figures", JsonDocument, nullable=False),
)

run_evaluations = Table(
    "run_evaluations",
    metadata,
    Column("run", EscapedText, ForeignKey("runs.id"), primary_key=True),
    Column("version", Integer),  # NULL for an audited challenger, which the run numbers later
    Column("source", EscapedText, nullable=False),
    Column("target", EscapedText, nullable=False),
    Column("seen_count", BigInteger, nullable=False),
    Column("result", JsonDocument, nullable=False),
)


def _build_estimate_columns() -> list[Column[Any]]:
    return [
        Column("metric", EscapedText, nullable=False),
        Column("examples", BigInteger, nullable=False),
        *(Column(name, FiniteFloat) for name in ("value", "low", "high")),
    ]


evaluation_scores = Table(
    "evaluation_scores",
    metadata,
    Column("run", EscapedText, ForeignKey("runs.id"), primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("slice_column", EscapedText),
    Column("slice_value", EscapedText),
    Column("class_name", EscapedText),
    *_build_estimate_columns(),
)

production_scores = Table(
    "production_scores",
    metadata,
    Column("run", EscapedText, ForeignKey("runs.id"), primary_key=True),  # a prediction run
    Column("labels_key", EscapedText, nullable=False),  # store key of the joined predictions
    Column("labelled_at", UtcDateTime, nullable=False),
    *_build_estimate_columns(),
    Column("reported", FiniteFloat),
)

review_counts = Table(
    "review_counts",
    metadata,
    Column("run", EscapedText, ForeignKey("runs.id"), primary_key=True),
    # NULL if the version cannot make that check.
    Column("low_confidence", BigInteger),
    Column("out_of_distribution", BigInteger),
)

feature_checks = Table(
    "feature_checks",
    metadata,
    Column("run", EscapedText, ForeignKey("runs.id"), primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("feature", EscapedText, nullable=False),
    Column("distance", Double, nullable=False),
    Column("missing_share", Double, nullable=False),
    Column("unknown_share", Double, nullable=False),
    Column("cause", EscapedText),
)

policy_effects = Table(
    "policy_effects",
    metadata,
    Column("run", EscapedText, ForeignKey("runs.id"), primary_key=True),
    Column("version", Integer, nullable=False),
    Column("max_error_rate", Double, nullable=False),
    Column("min_confidence", Double, nullable=False),
    Column("automated_share", Double, nullable=False),
    Column("automated_error_rate", Double),
    Column("class_costs", JsonDocument, nullable=False),
    Column("cost_effect", EscapedText),
)

suggested_inputs = Table(
    "suggested_inputs",
    metadata,
    Column("run", EscapedText, ForeignKey("runs.id"), primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("input", EscapedText, nullable=False),
    Column("predicted", EscapedText, nullable=False),
    Column("uncertainty", Double, nullable=False),
)
