"""`trainshed check`: take a snapshot in a temporary store, and describe how the source was read."""

import tempfile
from pathlib import Path

from trainshed.common.finding import Finding, format_findings
from trainshed.common.finding_kinds.data import ENTITY_COLUMN, IDENTIFIER_COLUMN
from trainshed.common.text_table import align_columns
from trainshed.config.acceptance import is_accepted
from trainshed.datasets.snapshots.dataset_store import DatasetStore
from trainshed.datasets.snapshots.snapshot import Snapshot
from trainshed.datasets.snapshots.summary import ColumnDescription, SnapshotSummary
from trainshed.modalities.modality import SnapshotRequest
from trainshed.modalities.registry import MODALITIES
from trainshed.modalities.snapshotting import resolve_source
from trainshed.modalities.source import SourceLocation
from trainshed.project.definition import Project
from trainshed.reporting.page import create_template_environment
from trainshed.reporting.previews import sample_class_previews
from trainshed.storage import open_store

ROLES_BY_FINDING_KIND = {IDENTIFIER_COLUMN.name: "id", ENTITY_COLUMN.name: "group"}


class SourceCheck(SnapshotSummary, frozen=True):
    source: str
    kind: str
    """A name in `SOURCES`."""
    modality: str
    contact_sheet: str | None = None
    """The path of an HTML page with sample images of each class."""

    def format_lines(self) -> list[str]:
        description = MODALITIES[self.modality].description
        lines = [f"{self.source}: {description} ({self.kind})", *super().format_lines()]
        if self.columns:
            rows = [(column.name, column.type, column.role) for column in self.columns]
            lines += ["", *align_columns([("column", "type", "role"), *rows])]
        lines += ["", *(format_findings(self.findings) or ["No findings."])]
        return lines + [f"Contact sheet: {self.contact_sheet}"] * bool(self.contact_sheet)


def check_source(
    project: Project, allowed_locations: tuple[str, ...] | None = None, output: Path | None = None
) -> SourceCheck:
    """Read the source as the project's first run would. Only the contact sheet is written.

    It goes to `output`, or to a new temporary file.
    """
    with tempfile.TemporaryDirectory(prefix="trainshed-") as directory:
        store = open_store(directory)
        location = SourceLocation(store, project, allowed_locations)
        modality, source = resolve_source(location)
        request = SnapshotRequest(DatasetStore(store, project.name), project, (), (), None, None)
        snapshot, _ = modality.build_snapshot(request, source)
        contact_sheet = _write_contact_sheet(snapshot, output)
    summary = snapshot.summary
    return SourceCheck(
        **summary.model_dump(exclude={"columns", "findings"}),
        source=snapshot.source,
        kind=location.source_name,
        modality=modality.name,
        columns=_apply_inferred_roles(summary.columns, summary.findings),
        findings=[
            finding
            for finding in summary.findings
            if not is_accepted(project.accept, finding.kind, finding.subject)
        ],
        contact_sheet=contact_sheet,
    )


def _apply_inferred_roles(
    columns: list[ColumnDescription], findings: list[Finding]
) -> list[ColumnDescription]:
    roles = {
        finding.subject: ROLES_BY_FINDING_KIND[finding.kind]
        for finding in findings
        if finding.kind in ROLES_BY_FINDING_KIND
    }
    return [
        column.model_copy(update={"role": roles.get(column.name, column.role)})
        for column in columns
    ]


def _write_contact_sheet(snapshot: Snapshot, output: Path | None) -> str | None:
    if not (samples := sample_class_previews(snapshot)):
        return None
    template = create_template_environment().get_template("contact_sheet.html")
    page = template.render(source=snapshot.source, samples=samples)
    with (
        output.open("wb")
        if output
        else tempfile.NamedTemporaryFile(prefix="trainshed-check-", suffix=".html", delete=False)
    ) as stream:
        stream.write(page.encode())
    return str(stream.name)
