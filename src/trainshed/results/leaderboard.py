"""Plain-text formatting of a run result, for a terminal or a task log."""

from trainshed.common.finding import format_findings
from trainshed.common.text_table import align_columns
from trainshed.problems.evidence import PolicyEffect
from trainshed.problems.metric_registry import METRICS, format_metric
from trainshed.results import evaluation_text
from trainshed.results.run_result import CandidateResult, PredictionResult, RunResult, TargetScores

DECISION_LABELS = {
    "promoted": "Promoted",
    "kept": "Not promoted",
    "pending": "Waiting for approval",
}


def format_run_result(result: RunResult) -> list[str]:
    lines = [f"{result.project}, run {result.run}: {result.status}"]
    if trained := [candidate for candidate in result.candidates if candidate.test]:
        metric = str(result.metric)
        header = ["candidate", "validation", "test", "test loss", "parameters", "time", ""]
        table = align_columns(
            [
                header,
                *(_format_candidate_row(candidate, metric, result.winner) for candidate in trained),
            ]
        )
        lines += ["", *table, *_format_further_targets(trained, metric)]
        lines += [
            f"Scores are {METRICS[metric].display_name}.",
            *filter(None, [result.trade_off]),
            "",
        ]
    failed = [
        candidate
        for candidate in result.candidates
        if candidate.error and candidate.error != result.error
    ]
    lines += [
        f"{each.name} {'was pruned' if each.pruned else 'failed'}: {each.error}" for each in failed
    ]
    if result.evaluation and result.candidates:
        lines += ["Audit. " + " ".join(evaluation_text.describe_evaluation(result.evaluation))]
    elif result.evaluation:
        lines += evaluation_text.format_evaluation(result.evaluation)
    if result.monitoring:
        lines += evaluation_text.format_monitoring_outcome(result.monitoring)
    lines += format_findings(result.findings)
    if gate := result.gate:
        version = f" (version {gate.version})" if gate.version else ""
        lines.append(f"{DECISION_LABELS[gate.decision]}{version}. {gate.reason}")
        if gate.decision == "pending":
            lines.append(f"To approve it: trainshed promote {result.project} {gate.version}")
    if result.policy and not result.prediction:
        lines += [f"Champion: {line}" for line in result.policy.format_lines()]
    lines += [
        f"Model:  {candidate.model}"
        for candidate in trained
        if candidate.name == result.winner and candidate.model
    ]
    if result.report:
        lines.append(f"Report: {result.report}")
    if prediction := result.prediction:
        lines += _format_prediction(prediction, result.policy)
        if not prediction.drift:  # drift is a finding
            lines.append(prediction.reason)
    return lines


def _format_prediction(prediction: PredictionResult, policy: PolicyEffect | None) -> list[str]:
    count = prediction.suggested or prediction.inputs - prediction.unreadable
    lines = [
        f"Version {prediction.version} {'suggests' if prediction.suggested else 'labelled'} "
        f"{count:,} of {prediction.inputs:,} inputs: {prediction.output}"
    ]
    counts = prediction.model_dump(
        include={"low_confidence", "out_of_distribution"}, exclude_none=True
    )
    if prediction.suggested and prediction.out_of_distribution:
        lines.append(f"Left out: {prediction.out_of_distribution:,} out_of_distribution.")
    elif counts and not prediction.suggested:
        lines.append(f"To review: {', '.join(f'{n:,} {name}' for name, n in counts.items())}.")
    return [*lines, policy.cost_effect] if policy and policy.cost_effect else lines


def _format_candidate_row(candidate: CandidateResult, metric: str, winner: str | None) -> list[str]:
    return [
        candidate.name,
        *_format_scores(candidate, metric),
        f"{candidate.parameters:,}",
        "reused" if candidate.reused else f"{candidate.seconds:.0f} s",
        "winner" * (candidate.name == winner),
    ]


def _format_further_targets(trained: list[CandidateResult], metric: str) -> list[str]:
    rows = [
        [target, candidate.name, *_format_scores(candidate.further_targets[target], metric)]
        for target in trained[0].further_targets
        for candidate in trained
    ]
    header = ["further target", "candidate", "validation", "test", "test loss"]
    return ["", *align_columns([header, *rows])] if rows else []


def _format_scores(result: CandidateResult | TargetScores, metric: str) -> list[str]:
    loss_metric = METRICS[metric].loss_metric
    cells = [(result.validation, metric), (result.test, metric), (result.test, loss_metric)]
    return [
        format_metric(scores.get_value(name), name, decimals=2) if scores else ""
        for scores, name in cells
    ]
