import pytest

from trainshed.common.errors import InputError
from trainshed.project.loader import load_project, load_projects
from trainshed.project.overrides import Overrides

MINIMAL_PROJECT = "name: pets\ndata: s3://photos/pets\n"


@pytest.fixture
def load_yaml(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "pets.yaml").write_bytes(text.encode(encoding))
        return load_project(tmp_path / "pets.yaml")

    return load


def test_minimal_project_defaults_to_all_recipes(load_yaml):
    candidates = load_yaml(MINIMAL_PROJECT + "effort: quick\nseed: 3\n").resolve_candidates()
    assert {c.name for c in candidates} >= {"scratch", "augmented", "features", "finetune"}
    assert {(c.effort, c.seed) for c in candidates} == {("quick", 3)}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MINIMAL_PROJECT + "efort: quick", "efort: unknown key; did you mean `effort`?"),
        (
            MINIMAL_PROJECT + "effort: fast",
            "effort: expected 'quick', 'standard' or 'best', got 'fast'",
        ),
        (MINIMAL_PROJECT + "seed: true", "seed: expected an integer, got 'true'"),
        (MINIMAL_PROJECT + "seed: 1\nseed: 2", "line 4: the key `seed` is given twice"),
        (MINIMAL_PROJECT + "schedule: @weekly", "put the value in quotes"),
        (MINIMAL_PROJECT + "floors:\n\taccuracy: 1", "indent with spaces"),
        ("name:\xa0pets\ndata: x", "no-break spaces"),
        (MINIMAL_PROJECT + "schedule: often", "schedule: expected five cron fields"),
        (MINIMAL_PROJECT + "candidates: scratch", "candidates: expected a list"),
        (
            MINIMAL_PROJECT + "candidates: [{recipe: scratch, epoch: 1}]",
            "candidates[0].epoch: unknown key; did you mean `epochs`?",
        ),
        (
            MINIMAL_PROJECT + "candidates: [{recipe: scratch, epochs: 0}]",
            "candidates[0].epochs: expected greater than",
        ),
        (
            MINIMAL_PROJECT + "candidates: [{recipe: scratch}, {recipe: scratch}]",
            "2 candidates are called 'scratch'",
        ),
        ("name: My Pets\ndata: x", "name: expected up to 50 lower-case letters"),
        (MINIMAL_PROJECT + 'seed: !!int ""', "index out of range"),
        ("name: pets", "data: this key is required"),
        ("", "expected a mapping, got nothing"),
        (MINIMAL_PROJECT + "#" * 300_000, "size limit of 256 KB"),
    ],
    ids=lambda value: value[-30:],
)
def test_validation_error_names_file_and_key(load_yaml, tmp_path, text, message):
    with pytest.raises(InputError) as raised:
        load_yaml(text)
    assert str(raised.value).startswith(f"{tmp_path / 'pets.yaml'}: ")
    assert message in str(raised.value)
    assert "\n" not in str(raised.value)


def test_yaml_scalars_are_not_coerced(load_yaml):
    project = load_yaml(
        "name: 007\ndata: s3://b\nlabel: no\nmin_recall: {no: 0.5, 1.10: 0.5}\napproval: yes\n"
        "candidates: [{recipe: scratch, learning_rate: 1e-4, epochs: 010}]"
    )
    assert (project.name, project.label, project.approval) == ("007", "no", True)
    assert list(project.min_recall) == ["no", "1.10"]
    assert (project.candidates[0].learning_rate, project.candidates[0].epochs) == (0.0001, 10)


def test_notifier_arguments_keep_yaml_types(load_yaml):
    project = load_yaml(
        MINIMAL_PROJECT + "notify: [{when: failure, notifier: a.B, arguments: {n: 2, on_: false}}]"
    )
    assert project.notify[0].arguments == {"n": 2, "on_": False}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_crlf_and_bom_encodings_are_supported(load_yaml, encoding):
    assert load_yaml(MINIMAL_PROJECT.replace("\n", "\r\n"), encoding) == load_yaml(MINIMAL_PROJECT)


def test_paths_resolve_relative_to_project_file(load_yaml, tmp_path):
    project = load_yaml("name: a\ndata: ./photos\npredict: {input: new, output: s3://b/out.csv}")
    assert project.data == str(tmp_path / "photos")
    assert (project.predict.input, project.predict.output) == (
        str(tmp_path / "new"),
        "s3://b/out.csv",
    )


def test_tilde_without_matching_user_is_literal(load_yaml, tmp_path):
    assert load_yaml("name: a\ndata: ~scans/x").data == str(tmp_path / "~scans/x")


def test_invalid_and_duplicate_files_do_not_block_other_projects(tmp_path):
    files = {
        "a.yaml": "name: a",
        "b.yml": MINIMAL_PROJECT,
        "c.yaml": MINIMAL_PROJECT,
        "d.yaml": "name: d\ndata: x",
    }
    for name, text in (files | {"._d.yaml": files["d.yaml"]}).items():
        (tmp_path / name).write_text(text)
    projects, errors = load_projects(tmp_path)
    assert [project.name for project in projects] == ["d"]
    assert sorted(file.name for file in errors) == ["a.yaml", "b.yml", "c.yaml"]
    assert "c.yaml" in errors[tmp_path / "b.yml"]


def test_overrides_select_recipes_and_preserve_file_settings(load_yaml):
    project = load_yaml(
        MINIMAL_PROJECT + "candidates: [{recipe: scratch, batch_size: 8}, {recipe: augmented}]"
    )
    overrides = Overrides(recipes=["features", "scratch"], backbone="resnet18", seed=0, epochs=2)
    features, scratch = overrides.apply_to(project).resolve_candidates()
    assert (features.backbone, features.epochs) == ("resnet18", 2)
    assert (scratch.backbone, scratch.batch_size, scratch.epochs) == (None, 8, 2)
    with pytest.raises(InputError, match="applies only to features, patches, finetune"):
        Overrides(backbone="resnet18").apply_to(project)
