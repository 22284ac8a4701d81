import re
from pathlib import Path

import pytest

from trainshed.common.errors import InputError
from trainshed.common.finding import FINDING_KINDS, Finding, emit_findings, format_findings
from trainshed.config.validation import validate_config
from trainshed.evaluation.settings import GateSettings

DOCS = (Path(__file__).parents[2] / "docs/findings.md").read_text()
DOCUMENTED_KINDS = dict(re.findall(r"^\| `(\w+)` \|(.*)", DOCS, re.MULTILINE))


@pytest.mark.parametrize("kind", FINDING_KINDS, ids=lambda kind: kind.name)
def test_kind_satisfies_contract(kind):
    assert re.fullmatch(r"[a-z]+(_[a-z]+)*", kind.name) and kind.remedy.endswith(".")
    assert ("Can't be accepted" not in DOCUMENTED_KINDS[kind.name]) == kind.is_acceptable
    assert kind.blocks_promotion == (f"`{kind.name}`" in DOCS.partition("These block")[2])


def test_documented_kinds_are_registered():
    assert set(DOCUMENTED_KINDS) == set(FINDING_KINDS.names)


@pytest.mark.parametrize(
    ("entry", "expected_error"),
    [
        ("leak", r"accept\[0\].kind: Unknown finding kind 'leak'; expected one of .*drift"),
        ("champion_not_scored", "champion_not_scored cannot be accepted"),
        ({"kind": "drift", "subjet": "a"}, "did you mean `subject`"),
    ],
)
def test_invalid_accept_entry_is_rejected(entry, expected_error):
    with pytest.raises(InputError, match=expected_error):
        validate_config(GateSettings, {"accept": [entry]})


def test_display_lists_blocking_findings_first_and_counts_the_excess():
    findings = [Finding(kind="empty_column", message=f"{index}.") for index in range(7)]
    findings.append(Finding(kind="rolled_back", message="A.", remedy="B.", blocks_promotion=True))
    assert format_findings(findings) == [
        "[rolled_back, blocks promotion] A. B.",
        *(f"[empty_column] {index}." for index in range(5)),
        "[empty_column] And 2 more; `--json` lists them all.",
    ]


def test_finding_outside_an_attempt_is_logged(capsys):
    emit_findings([Finding(kind="drift", message="A.")])
    assert capsys.readouterr().err == "[drift] A.\n"
