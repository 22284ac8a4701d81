"""Rendering of the HTML report from its templates."""

from collections.abc import Mapping, Sequence
from pkgutil import resolve_name

import jinja2
import numpy as np

from trainshed.common.finding import truncate_findings
from trainshed.datasets.snapshots.snapshot import Snapshot
from trainshed.evaluation.verdict import Evidence
from trainshed.problems.evidence import PolicyEffect
from trainshed.problems.metric_registry import METRICS, format_metric
from trainshed.problems.predictions import Predictions
from trainshed.problems.problem_type import get_problem_type
from trainshed.reporting import candidates, charts, examples, previews
from trainshed.reporting.importance import ColumnImportance
from trainshed.reporting.insight import ModelExplanation
from trainshed.reporting.label_issues import LabelIssue
from trainshed.results.leaderboard import DECISION_LABELS
from trainshed.results.run_result import RunResult

MAX_DISPLAYED_LABEL_ISSUES = 16
MAX_DISPLAYED_COLUMNS = 12


def render_report(
    result: RunResult,
    snapshot: Snapshot,
    predictions: Mapping[str, Mapping[str, Predictions]],
    explanation: ModelExplanation | None = None,
    label_issues: Sequence[LabelIssue] = (),
    additional_predictions: Sequence[Mapping[str, Predictions]] = (),
    importances: Sequence[ColumnImportance] = (),
    policy_effects: Sequence[PolicyEffect] = (),
) -> str:
    """Render the run's report as HTML.

    Args:
        result: The run result, including the gate's decision.
        snapshot: The run's dataset snapshot.
        predictions: By candidate and then by split, for each candidate that has a model.
        explanation: The winner's explanation images, if available.
        label_issues: Possibly mislabelled training examples; empty if not checked.
        additional_predictions: The winner's predictions by split, for each target after the first.
        importances: Permutation importances of a table's columns, if computed.
        policy_effects: The winner's automation at the project's error rate, then at others.
    """
    likely_issues = [item for item in label_issues[:MAX_DISPLAYED_LABEL_ISSUES] if item.doubt > 0]
    rows = np.array([item.row for item in likely_issues], dtype=int)
    issue_thumbnails = previews.load_previews(snapshot, rows, "train") if likely_issues else []
    [winner] = (item for item in result.candidates if item.name == result.winner)
    primary, evidence = predictions[winner.name], result.gate and result.gate.evidence
    test_scores = {name: scores.test for name, scores in winner.further_targets.items()}
    test_scores[snapshot.targets[0].name] = winner.test
    rank = {item.column: index for index, item in enumerate(importances)}
    columns = sorted(snapshot.columns, key=lambda column: rank.get(column.name, 0))
    problem_type = get_problem_type(str(result.metric))
    build_target_report = resolve_name(problem_type.target_report)
    variables = {
        "result": result,
        "snapshot": snapshot,
        "metric": result.metric,
        "evidence": Evidence.model_validate(evidence) if evidence else None,
        "summaries": candidates.summarise_candidates(result, snapshot, predictions),
        "samples": previews.sample_class_previews(snapshot),
        "columns": columns,
        "shown_columns": [column.name for column in columns[:MAX_DISPLAYED_COLUMNS]],
        "importances": importances,
        "policy_effects": policy_effects,
        "winner": winner,
        "explanation": explanation,
        "labels_checked": bool(label_issues),
        "label_issues": list(zip(likely_issues, issue_thumbnails, strict=True)),
        "targets": [
            build_target_report(target.name, test, snapshot, by_split)
            for target, by_split in zip(
                snapshot.targets, [primary, *additional_predictions], strict=True
            )
            if (test := test_scores.get(target.name))
        ],
        "sample_predictions": examples.sample_predictions(
            snapshot, primary["validation"], problem_type
        ),
    }
    return create_template_environment().get_template("report.html").render(variables)


def render_explanation(title: str, explanation: ModelExplanation) -> str:
    return (
        create_template_environment()
        .get_template("explanation.html")
        .render(title=title, explanation=explanation)
    )


def create_template_environment(*packages: str) -> jinja2.Environment:
    """Create the report's Jinja environment. Templates in `packages` take precedence."""
    loaders = [jinja2.PackageLoader(name) for name in (*packages, "trainshed.reporting")]
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(DECISIONS=DECISION_LABELS, METRICS=METRICS, Axis=charts.Axis)
    environment.filters.update(
        format_metric=format_metric,
        percent="{:.1%}".format,
        thousands="{:,}".format,
        truncate_findings=truncate_findings,
    )
    return environment
