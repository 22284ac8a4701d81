from tests.images import write_shapes
from tests.modalities.tabular.factories import make_bird_rows, write_table_file


def test_check_shows_each_column_and_the_findings_that_are_not_accepted(workspace):
    rows = [row | {"tag": f"t{n}", "notes": ""} for n, row in enumerate(make_bird_rows(40))]
    write_table_file(workspace.path / "birds.csv", rows)
    (workspace.path / "birds.yaml").write_text(
        "{name: birds, data: birds.csv, label: kind, ignore: [wing, notes]}"
    )

    result = workspace.run_json("check", "birds.yaml")

    assert (result["kind"], result["modality"]) == ("table_files", "tabular")
    assert sum(result["counts"].values()) == 40
    assert {item["name"]: (item["type"], item["role"]) for item in result["columns"]} == {
        "length": ("number", "input"),
        "mass": ("number", "input"),
        "wing": ("number", "ignored"),
        "coast": ("text", "input"),
        "kind": ("text", "target"),
        "tag": ("text", "id"),
        "notes": ("text", "ignored"),
    }
    assert "identifier_column" in [finding["kind"] for finding in result["findings"]]
    file = workspace.path / "birds.yaml"
    file.write_text(file.read_text().replace("}", ", accept: [identifier_column]}"))
    assert "identifier_column" not in workspace.run_in_process("check", "birds.yaml").stdout
    assert sorted(path.name for path in workspace.path.iterdir()) == ["birds.csv", "birds.yaml"]


def test_check_writes_only_a_contact_sheet_of_each_class(workspace):
    write_shapes(workspace.path / "photos", ("disc", "square"), per_class=10, size=16)

    output = workspace.run_in_process("check", "--data", "photos", "-o", "sheet.html").stdout

    assert "20 examples in 2 classes" in output
    page = (workspace.path / "sheet.html").read_text()
    assert 'alt="disc/' in page and 'alt="square/' in page
    assert sorted(path.name for path in workspace.path.iterdir()) == ["photos", "sheet.html"]


def test_check_exits_with_status_2_for_an_unusable_source(workspace):
    write_table_file(workspace.path / "birds.csv", make_bird_rows(40))
    process = workspace.run_in_process("check", "--data", "birds.csv", status=2)
    assert "Its columns are length, mass" in process.stderr
