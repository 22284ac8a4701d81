import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.servers import find_free_port

ROOT = Path(__file__).parents[2]
PROJECT_FILES = {
    "pets.yaml": """
name: pets
data: s3://photos/pets
schedule: "@weekly"
predict: {input: s3://photos/new, output: s3://photos/labels.csv, schedule: promotion}
""",
    "waste.yaml": "{name: waste, data: waste, schedule: [s3://photos/waste/, sorted_waste]}",
    "train.yaml": "{name: train, data: trains, schedule: 0 3 * * 1}",
    "large.yaml": """
name: large
data: photos
schedule: "@monthly"
monitor: {schedule: "@daily", retrain: true}
audit: s3://photos/audit
candidates: [{recipe: scratch}, {recipe: finetune, resources: {gpus: 2}}]
""",
    "own.yaml": "{name: own, data: [a, b], monitor: {}, "
    "candidates: [{model: 'models:a', seed: [1, 2]}]}",
    "models.py": "raise SystemExit('Airflow imported a custom model module as a DAG file.')",
    "reserved.yaml": "{name: reserved, data: photos, schedule: ['airflow://labels']}",
    "bracket.yaml": "{name: bracket, data: photos, schedule: ['s3://[x']}",
    "typo.yaml": "{name: typo, data: photos, efort: best}",
    "twin-a.yaml": "{name: twin, data: a}",
    "twin-b.yaml": "{name: twin, data: b}",
    "shell.yaml": """
name: shell
data: photos
schedule: [new_photos]
monitor: {retrain: true}
notify: [{when: failure, notifier: pathlib.Path}]
""",
}


@pytest.fixture(scope="module", params=["local", "kubernetes"])
def parsed_dags(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("parsed")
    dags = shutil.copytree(
        ROOT / "dags", directory / "dags", ignore=shutil.ignore_patterns("*.y*ml")
    )
    for name, text in PROJECT_FILES.items():
        (dags / "projects" / name).write_text(text)
    variables = {
        "AIRFLOW_HOME": str(directory / ".airflow"),
        "TRAINSHED_GPU_POOL": "gpus",
        "TRAINSHED_RUNNER": request.param,
        "TRAINSHED_DB": f"postgresql://nobody@127.0.0.1:{find_free_port()}/unreachable",
    }
    script = Path(__file__).with_name("describe_dags.py")
    command = [sys.executable, script, directory / "out", dags]
    subprocess.run(command, env=os.environ | variables, check=True)
    return json.loads((directory / "out").read_text())


def test_valid_projects_get_dags_despite_invalid_project_files(parsed_dags):
    assert set(parsed_dags["dags"]) == {
        *(f"trainshed_{action}" for action in ("train", "predict", "evaluate", "import")),
        *(f"trainshed_monitor_{name}" for name in ("large", "own", "shell")),
    } | {
        f"trainshed_{action}_{name}"
        for action in ("train", "predict", "approve", "announce", "evaluate", "import")
        for name in ("pets", "waste", "train", "large", "own", "shell")
    }


def test_invalid_project_files_are_import_error_of_separate_dag_file(parsed_dags):
    [(file, error)] = parsed_dags["errors"].items()
    assert file.endswith("trainshed_project_errors.py")
    assert "typo.yaml" in error and "efort" in error
    assert "'twin' is also the name in" in error
    assert "project reserved: " in error and "project bracket: " in error
    assert "pathlib.Path is not an Airflow notifier" in error


def test_parsing_avoids_slow_imports(parsed_dags):
    assert parsed_dags["slow_imports"] == []


def test_project_dags_start_unpaused_with_one_active_run_and_no_catch_up(parsed_dags):
    dag = parsed_dags["dags"]["trainshed_train_pets"]
    assert dag["is_paused_upon_creation"] is False
    assert dag["max_active_runs"] == 1
    assert not dag.get("catchup")


def test_project_schedules_map_to_timetables(parsed_dags):
    def get_timetable(name):
        return parsed_dags["dags"][f"trainshed_{name}"]["timetable"]["__var"]

    assert get_timetable("train_pets")["expression"] == "0 0 * * 0"
    assert get_timetable("train_train")["expression"] == "0 3 * * 1"
    assert get_timetable("train_waste")["asset_condition"] == {
        "__type": "asset_any",
        "objects": [
            {"__type": "asset_ref", "uri": "s3://photos/waste"},
            {"__type": "asset_ref", "name": "sorted_waste"},
        ],
    }
    assert "trainshed://pets/champion" in str(get_timetable("predict_pets"))
    assert "trainshed://waste/changed-by-command" in str(get_timetable("announce_waste"))
    assert "trainshed://pets/pending" in str(get_timetable("approve_pets"))
    assert get_timetable("predict_waste") == get_timetable("train") == {}


def test_promotion_and_approval_tasks_run_after_judge_failure_or_cancellation(parsed_dags):
    tasks = [task["__var"] for task in parsed_dags["dags"]["trainshed_train_pets"]["tasks"]]
    teardowns = {task["task_id"] for task in tasks if task.get("is_teardown")}
    assert teardowns == {"promote", "request_approval", "finish"}


def test_only_gpu_tasks_use_gpu_pool_slots(parsed_dags):
    tasks = [task["__var"] for task in parsed_dags["dags"]["trainshed_train_large"]["tasks"]]
    settings = {task["task_id"]: task.get("partial_kwargs", task) for task in tasks}
    pooled = {k: v.get("pool_slots", 1) for k, v in settings.items() if v.get("pool") == "gpus"}
    assert pooled == {"embed": 1, "train_pretrained": 2}


def test_form_lists_custom_recipe_only_if_project_defines_one(parsed_dags):
    def get_recipe_options(dag):
        return set(parsed_dags["forms"][dag]["recipes"]["schema"]["items"]["enum"])

    assert "mlp" in get_recipe_options("trainshed_train")
    assert get_recipe_options("trainshed_train") == get_recipe_options("trainshed_train_pets")
    assert get_recipe_options("trainshed_train_own") - get_recipe_options("trainshed_train") == {
        "own"
    }


def test_every_form_field_has_type_and_description(parsed_dags):
    training = ["recipes", "effort", "backbone", "epochs", "seed", "force", "dry_run"]
    assert list(parsed_dags["forms"]["trainshed_train_pets"]) == training
    assert list(parsed_dags["forms"]["trainshed_train"]) == [
        "name",
        "data",
        "label",
        "problem_type",
        *training,
    ]
    for form in parsed_dags["forms"].values():
        assert all(field["description"] and field["schema"]["type"] for field in form.values())


def test_fall_in_production_starts_training_only_with_retrain(parsed_dags):
    dags = parsed_dags["dags"]
    schedules = {
        name: str(dags[f"trainshed_train_{name}"]["timetable"])
        for name in ("large", "shell", "own")
    }
    assert (
        "trainshed://large/score-fall" in schedules["large"] and "0 0 1 * *" in schedules["large"]
    )
    assert (
        "trainshed://shell/score-fall" in schedules["shell"] and "new_photos" in schedules["shell"]
    )
    assert "score-fall" not in schedules["own"]
    assert "trainshed://large/score-fall" in str(dags["trainshed_monitor_large"]["tasks"])


@pytest.mark.parametrize(
    ("action", "task_ids"),
    [
        ("evaluate", {"plan", "evaluate", "finish"}),
        ("monitor", {"plan", "join", "report_fall", "finish"}),
        ("import", {"plan", "import", "register", "promote", "finish"}),
    ],
)
def test_scoring_dags_run_their_pipelines_steps(parsed_dags, action, task_ids):
    tasks = parsed_dags["dags"][f"trainshed_{action}_large"]["tasks"]
    assert {task["__var"]["task_id"] for task in tasks} == task_ids


def test_evaluation_source_is_optional_only_with_an_audit_source(parsed_dags):
    forms = parsed_dags["forms"]
    assert forms["trainshed_evaluate_large"]["source"]["schema"]["type"] == ["null", "string"]
    assert forms["trainshed_evaluate_pets"]["source"]["schema"]["type"] == "string"
