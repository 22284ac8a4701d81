"""Generate project files for `init` and `demo`, and the demo's sample images."""

import json
import re
from pathlib import Path

from trainshed.common.environment import Environment
from trainshed.common.errors import InputError
from trainshed.problems.metric_registry import METRICS
from trainshed.project.definition import Project, create_one_off_project

TEMPLATE = """\
# Train it now with `trainshed run {name}.yaml`, or put it in Airflow's dags/projects directory.
# With the Helm chart: --set-file projects.{name}={name}.yaml
name: {name}
{keys}

# schedule: "@weekly"       # or a cron string, or a list of Airflow assets
# effort: standard          # quick, standard or best
# metric: {metric:<17} # or {other_metrics}
# approval: true            # a person approves each new champion
{hints}"""
IMAGE_HINTS = """\
# image_size: 224           # or [height, width]

# candidates:               # without this key, one of each recipe
#   - recipe: augmented
#   - recipe: finetune
#     backbone: resnet50

# resources:                # for training pods; with `gpus`, no job trains without one
#   gpus: 1
#   memory: 8Gi
"""
TABULAR_HINTS = """\

# ignore: [id]              # columns that the models must not see
# text_columns: [postcode]  # columns of numbers that stand for categories
# group: customer           # rows that share this column's value stay in one split
# regroup: {low: [1, 2], high: [3, 4]}

# candidates:               # without this key, `trees` and `ensemble`
#   - recipe: ensemble
#     learning_rate: [0.001, 0.01]
"""
OPTIONAL_KEYS = {"image": IMAGE_HINTS, "tabular": TABULAR_HINTS}


def write_project_file(
    name: str, data: str, label: str | None, problem_type: str | None = None
) -> Path:
    project = create_one_off_project(name, data, label, problem_type=problem_type)
    if project.source.startswith("/") and not Path(project.source).exists():
        raise InputError(f"{project.source} does not exist. Check --data.")
    text = _render_project_file(
        project, OPTIONAL_KEYS[_detect_modality(project) if label else "image"]
    )
    file = Path(f"{name}.yaml")
    try:
        with file.open("x", encoding="utf-8") as stream:
            stream.write(text)
    except FileExistsError:
        raise InputError(f"{file} already exists. Edit it, or choose another name.") from None
    return file


def write_demo_project(data: str | None) -> Path:
    output_directory = Environment.from_environ().home / "demo"
    output_directory.mkdir(parents=True, exist_ok=True)
    words = re.findall(r"[a-z0-9]+", Path(data or "digits").stem.lower())
    project = create_one_off_project(
        "-".join(["demo", *words])[:50].rstrip("-"),
        data or str(_write_digit_images(output_directory)),
    )
    file = output_directory / f"{project.name}.yaml"
    file.write_text(
        _render_project_file(project, IMAGE_HINTS) + "\neffort: quick\n", encoding="utf-8"
    )
    return file


def _render_project_file(project: Project, hints: str) -> str:
    # A JSON string is a YAML string too, whatever characters it has.
    values = project.model_dump(
        include={"data", "label", "problem_type"}, exclude_none=True, exclude_unset=True
    )
    keys = (f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in values.items())
    metric, *others = (
        item.name
        for item in METRICS
        if item.problem_type == project.problem_type and item.can_select_models
    )
    return TEMPLATE.format(
        name=project.name,
        keys="\n".join(keys),
        metric=metric,
        other_metrics=", ".join(others),
        hints=hints,
    )


def _detect_modality(project: Project) -> str:
    """Resolve the source, because a manifest of images has a label column too."""
    from trainshed.modalities.snapshotting import resolve_source
    from trainshed.modalities.source import SourceLocation
    from trainshed.storage import open_store

    store = open_store(Environment.from_environ().store)
    return resolve_source(SourceLocation(store, project, None))[0].name


def _write_digit_images(output_directory: Path) -> Path:
    """Write scikit-learn's copy of the UCI digits (Alpaydin and Kaynak) as PNG files."""
    image_directory = output_directory / "digits"
    if not image_directory.exists():
        from PIL import Image
        from sklearn.datasets import load_digits

        digits, staging_directory = load_digits(), output_directory / "digits.draft"
        for index, (pixels, digit) in enumerate(zip(digits.images, digits.target, strict=True)):
            file = staging_directory / str(digit) / f"{index}.png"
            file.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray((pixels * 255 / 16).astype("uint8")).save(file)
        staging_directory.rename(image_directory)
    return image_directory
