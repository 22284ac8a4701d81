"""The `status` command."""

import json
from datetime import datetime
from typing import Annotated, Any

from typer import Argument

from trainshed.common.text_table import align_columns
from trainshed.problems.metric_registry import METRICS, format_metric
from trainshed_cli.common import AsJson, open_storage_context

Record = dict[str, Any]


def status(
    name: Annotated[str | None, Argument(help="One project, in detail.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show each project's champion and last run, or one project's versions and leaderboard."""
    from trainshed.maintenance.projects import check_all_projects
    from trainshed.registry.journal import check_consistency
    from trainshed.results import overview

    context = open_storage_context()
    if name:
        check_consistency(context, name)
    names = overview.list_project_names(context.database, name)
    if name:
        details = overview.get_project_details(context.database, name)
        for run in filter(None, (details["last_run"], *details["runs"])):
            run["report"] = run["report"] and context.store.get_url(run["report"])
        lines = _format_project(details)
    else:
        details = {"projects": overview.get_project_summaries(context.database, names)}
        lines = _format_attention(details["projects"]) + _format_overview(details["projects"])
    print(json.dumps(details, default=_convert_to_json) if as_json else "\n".join(lines))
    if not name:
        check_all_projects(context)


def _convert_to_json(value: Any) -> Any:
    return value.isoformat() if isinstance(value, datetime) else value.model_dump()


def _format_attention(projects: list[Record]) -> list[str]:
    items = sorted(
        (item for record in projects for item in record["attention"]), key=lambda item: item.urgency
    )
    return (
        ["Needs attention:", *(f"  {item.project}: {item}" for item in items), ""] if items else []
    )


def _format_overview(projects: list[Record]) -> list[str]:
    if not projects:
        return ["No project has run here yet. Try: trainshed run --data SOURCE --name NAME"]
    heading, scores = _format_test_scores([record["champion"] for record in projects])
    rows = [["project", "champion", heading, "last run", "", ""]]
    for record, score in zip(projects, scores, strict=True):
        champion, run = record["champion"], record["last_run"]
        rows.append(
            [
                record["project"],
                f"{champion['version']} ({champion['candidate']})" if champion else "none",
                score,
                _format_timestamp(run["started_at"]) if run else "",
                run["status"] if run else "",
                ", ".join(dict.fromkeys(item.label for item in record["attention"])),
            ]
        )
    return align_columns(rows)


def _format_project(details: Record) -> list[str]:
    from trainshed.results.attention import format_outcome  # `--help` does not import pydantic
    from trainshed.results.evaluation_text import build_evaluation_table, build_production_table

    heading, scores = _format_test_scores(details["versions"])
    metric: Any = details["leaderboard"][0]["metric"] if details["leaderboard"] else "accuracy"
    splits = ("validation", "test")
    tables: list[list[list[Any]]] = [
        [["version", "status", "candidate", heading]]
        + [
            [v["number"], v["status"], v["candidate"], score]
            for v, score in zip(details["versions"], scores, strict=True)
        ],
        [["candidate", *(f"{split} {METRICS[metric].display_name}" for split in splits), ""]]
        + [
            [
                c["candidate"],
                *(format_metric(c[f"{split}_{metric}"], metric, decimals=2) for split in splits),
                "winner" if c["winner"] else c["status"],
            ]
            for c in details["leaderboard"]
        ],
        [["run", "status", ""]]
        + [
            [r["id"], r["status"], r["error"] or format_outcome(r["decision"] or "")]
            for r in details["runs"]
        ],
        [["when", "event", "version", "by", "why"]]
        + [
            [
                _format_timestamp(e["at"]),
                format_outcome(e["action"]),
                e["version"],
                e["who"],
                e["why"],
            ]
            for e in details["history"]
        ],
        [["predicted", "version", "inputs", ""]]
        + [
            [_format_timestamp(d["started_at"]), d["version"], d["inputs"], d["reason"]]
            for d in details["drift"]
        ],
        build_evaluation_table(details["evaluations"]),
        build_production_table(details["production"][::-1]),
    ]
    lines = _format_attention([details]) + _format_overview([details])
    for rows in tables:
        lines += ["", *align_columns(rows)] if rows[1:] else []
    if report := next((run["report"] for run in details["runs"] if run["report"]), None):
        lines += ["", f"Report: {report}"]
    return lines


def _format_test_scores(versions: list[Record | None]) -> tuple[str, list[str]]:
    """Return a column's heading and cells. If the metrics differ, each cell names its metric."""
    first, *others = {METRICS[record["metric"]].display_name for record in versions if record} or {
        "accuracy"
    }

    def format_cell(version: Record) -> str:
        score = format_metric(version["test_score"], version["metric"], decimals=2)
        return f"{score} {METRICS[version['metric']].display_name}" if others else score

    return f"test {'score' if others else first}", [
        format_cell(record) if record else "" for record in versions
    ]


def _format_timestamp(timestamp: datetime) -> str:
    return f"{timestamp:%Y-%m-%d %H:%M} UTC"
