import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.modalities.image.factories import get_assignments, make_png, write_files
from tests.modalities.tabular.factories import format_csv
from trainshed.common.errors import InputError

LABELS = {f"n{index}": ("disc", "square")[index % 2] for index in range(16)}
IMAGES = {name: make_png(int(name[1:]), label, 16) for name, label in LABELS.items()}
SPLIT_DIRECTORIES = {name: "test" if int(name[1:]) < 4 else "train" for name in LABELS}


def place_images(template):
    return {
        template.format(name=name, split=SPLIT_DIRECTORIES[name]): content
        for name, content in IMAGES.items()
    }


def format_rows(header, template, split=None):
    rows = [
        template.format(name=name, label=label, split=SPLIT_DIRECTORIES[name], index=index)
        for index, (name, label) in enumerate(LABELS.items())
        if split in (None, SPLIT_DIRECTORIES[name])
    ]
    return "\n".join([header, *rows]).strip()


def make_annotation(*choices, **fields):
    result = {"from_name": "shape", "type": "choices", "value": {"choices": choices}}
    return {"result": [result], **fields}


LABEL_STUDIO_TASKS = [
    {
        "data": {"photo": f"/data/local-files/?d=srv/pics/{name}.png"},
        "annotations": [
            make_annotation("skipped", was_cancelled=True),
            make_annotation("overruled"),
            make_annotation(label, ground_truth=True),
        ],
        "predictions": [make_annotation("predicted")],
    }
    for name, label in LABELS.items()
]
CVAT_IMAGE = '<image name="{name}.png" subset="{split}"><tag label="{label}"/></image>'
EXPORTS = {
    "ids": place_images("train/{name}.png")
    | {"labels.csv": format_rows("id,label", "{name},{label}")},
    "names beside masks": place_images("photos/{name}.png")
    | {f"masks/{name}.png": make_png(99) for name in LABELS}
    | {"labels.csv": format_rows("image_name,label", "{name}.png,{label}")},
    "paths of another machine": place_images("images/{name}.png")
    | {"labels.csv": format_rows("path,label", r"C:\work\images\{name}.png,{label}")},
    "label studio json": place_images("images/{name}.png")
    | {"export.json": json.dumps(LABEL_STUDIO_TASKS)},
    "label studio csv": place_images("images/{name}.png")
    | {
        "export.csv": format_rows(
            "annotation_id,annotator,created_at,id,image,shape",
            "{index},1,2026-01-1{index}T10:00:00Z,{index},/data/upload/3/0a1b2c3d-{name}.png,{label}",
        )
    },
    "cvat": place_images("images/{split}/{name}.png")
    | {"annotations.xml": format_rows("<annotations>", CVAT_IMAGE) + "</annotations>"},
    "hugging face csv": place_images("{split}/{name}.png")
    | {
        f"{split}/metadata.csv": format_rows("file_name,label", "{name}.png,{label}", split)
        for split in ("train", "test")
    },
    "hugging face jsonl": place_images("{split}/{name}.png")
    | {
        f"{split}/metadata.jsonl": format_rows(
            "", '{{"file_name": "{name}.png", "label": "{label}"}}', split
        )
        for split in ("train", "test")
    },
    "roboflow": place_images("{split}/{name}.png")
    | {
        f"{split}/_classes.csv": format_rows("filename, a, b", "{name}.png, {label}", split)
        .replace("disc", "1, 0")
        .replace("square", "0, 1")
        .replace("a, b", "disc, square")
        for split in ("train", "test")
    },
}


def get_labels(snapshot):
    return {
        path.rpartition("/")[2].removesuffix(".png"): label
        for path, (label, _) in get_assignments(snapshot).items()
    }


@pytest.mark.parametrize("name", EXPORTS)
def test_export_is_read_as_directory_archive_or_file(make_snapshot, source, name):
    snapshot = make_snapshot(write_files(source, EXPORTS[name]))
    assert get_labels(snapshot) == LABELS
    assert snapshot.record.time_column is None
    if any("test/" in path for path in EXPORTS[name]):
        assignments = get_assignments(snapshot).items()
        assert all(("test/" in path) == (split == "test") for path, (_, split) in assignments)
    files = [source / path for path in EXPORTS[name] if "/" not in path]
    for index, data in enumerate([shutil.make_archive(source, "zip", source), *files]):
        assert make_snapshot(data, f"p{index}").id == snapshot.id


LABEL_SETS = {
    name: [label, *["wet, dirty"] * (int(name[1:]) % 3 == 0)] for name, label in LABELS.items()
}
MULTILABEL_FILES = {
    "export.json": json.dumps(
        [
            {"data": {"image": f"{name}.png"}, "annotations": [make_annotation(*labels)]}
            for name, labels in LABEL_SETS.items()
        ]
        + [{"data": {"image": "new.png"}, "annotations": []}]
    ),
    "choices.csv": format_csv(
        [
            {"image": f"{name}.png", "tags": json.dumps({"choices": labels})}
            for name, labels in LABEL_SETS.items()
        ]
    ),
    "rows.csv": format_csv(
        [{"path": f"{n}.png", "label": item} for n, items in LABEL_SETS.items() for item in items]
    ),
    "_classes.csv": format_csv(
        [
            {"filename": f"{name}.png"}
            | {item: int(item in labels) for item in ("disc", "square", "wet, dirty")}
            for name, labels in LABEL_SETS.items()
        ]
    ),
    "metadata.jsonl": "\n".join(
        json.dumps({"file_name": f"{name}.png", "labels": labels})
        for name, labels in LABEL_SETS.items()
    ),
}


@pytest.mark.parametrize("class_name", ["train", "test", "set"])
def test_roboflow_class_is_not_a_split_column(make_snapshot, source, class_name):
    files = {
        path: content.replace("square", class_name) if isinstance(content, str) else content
        for path, content in EXPORTS["roboflow"].items()
    }
    assignments = get_assignments(make_snapshot(write_files(source, files)))
    assert {label for label, _ in assignments.values()} == {"disc", class_name}
    assert all((split == "test") == ("test/" in path) for path, (_, split) in assignments.items())


def write_roboflow_export(source, **first_row):
    rows = [
        {"square": int(label == "square"), "notes": f"by {name}", "filename": f"{name}.png"}
        | {"id": index, "disc": int(label == "disc")}
        for index, (name, label) in enumerate(LABELS.items())
    ]
    rows[0] |= first_row
    return write_files(source, place_images("{name}.png") | {"_classes.csv": format_csv(rows)})


def test_roboflow_columns_may_be_reordered_or_extra(make_snapshot, source):
    assert get_labels(make_snapshot(write_roboflow_export(source))) == LABELS


@pytest.mark.parametrize("cell", ["2", ""])
def test_roboflow_class_column_with_invalid_cell_is_rejected(make_snapshot, source, cell):
    with pytest.raises(InputError, match=f"line 2 has '{cell}' in the column 'disc'"):
        make_snapshot(write_roboflow_export(source, disc=cell))


def test_imported_label_does_not_replace_label_studio_controls(make_snapshot, source):
    quality = {"from_name": "quality", "type": "choices", "value": {"choices": ["sharp"]}}
    tasks = [
        {
            "data": {"image": f"{name}.png", "label": f"old{index % 2}"},
            "annotations": [{"result": [*make_annotation(label)["result"], quality]}],
        }
        for index, (name, label) in enumerate(LABELS.items())
    ]
    write_files(source, place_images("{name}.png") | {"tasks.json": json.dumps(tasks)})
    with pytest.raises(InputError, match="controls shape, quality"):
        make_snapshot()
    assert get_labels(make_snapshot(label="shape")) == LABELS


@pytest.mark.parametrize("name", MULTILABEL_FILES)
def test_several_labels_of_an_image_need_the_multilabel_problem_type(make_snapshot, source, name):
    write_files(
        source, place_images("{name}.png") | {"new.png": make_png(99), name: MULTILABEL_FILES[name]}
    )
    with pytest.raises(InputError, match="problem_type: multilabel"):
        make_snapshot()
    index = make_snapshot(problem_type="multilabel").example_index
    assert dict(zip(index.inputs, index.encoded_targets[0].get_exact_labels(), strict=True)) == {
        f"{name}.png": "|".join(labels) for name, labels in LABEL_SETS.items()
    }


def test_ids_beside_features_give_a_table_unless_declared(make_snapshot, source):
    rows = [{"image_id": name, "age": int(name[1:]) % 7, "dx": dx} for name, dx in LABELS.items()]
    write_files(source, place_images("images/{name}.png") | {"meta.csv": format_csv(rows)})
    table = make_snapshot(source / "meta.csv", label="dx")
    assert table.modality == "tabular"
    assert ("image_name_column", "image_id") in {
        (f.kind, f.subject) for f in table.summary.findings
    }
    images = make_snapshot(source / "meta.csv", "images", label="dx", image_column="image_id")
    assert get_labels(images) == LABELS


def test_name_in_two_directories_needs_image_directory(make_snapshot, source):
    files = place_images("raw/{name}.png") | place_images("cropped/{name}.png")
    write_files(source, files | {"labels.csv": format_rows("file,label", "{name}.png,{label}")})
    with pytest.raises(InputError, match="Set `image_directory`"):
        make_snapshot(source / "labels.csv")
    snapshot = make_snapshot(source / "labels.csv", image_directory="raw")
    assert all(path.startswith("raw/") for path in get_assignments(snapshot))


def test_label_file_that_contradicts_class_directories_blocks_promotion(make_snapshot, source):
    files = {f"{'mon' if int(n[1:]) < 8 else 'tue'}/{n}.png": IMAGES[n] for n in LABELS}
    write_files(source, files | {"labels.csv": format_rows("id,label", "{name},{label}")})
    snapshot = make_snapshot()
    assert snapshot.classes == ("mon", "tue")
    assert "unused_label_file" in {f.kind for f in snapshot.summary.findings if f.blocks_promotion}
    assert get_labels(make_snapshot(project="labelled", label="label")) == LABELS


def test_submission_file_beside_class_directories_is_not_a_label_file(make_snapshot, source):
    files = {f"train/{LABELS[name]}/a{name}.png": content for name, content in IMAGES.items()}
    files |= {f"test/{name}.png": make_png(50 + int(name[1:])) for name in LABELS}
    write_files(source, files | {"sample.csv": format_rows("id,label", "{name},{label}")})
    assert [finding.kind for finding in make_snapshot().summary.findings] == [
        "skipped_inputs",
        "ignored_files",
    ]


def test_export_of_boxes_is_rejected(make_snapshot, source):
    files = EXPORTS["cvat"]
    write_files(source, files | {"annotations.xml": files["annotations.xml"].replace("tag", "box")})
    with pytest.raises(InputError, match="it has no tags"):
        make_snapshot()


def test_parquet_images_get_class_names_and_unlabelled_test_file_is_skipped(make_snapshot, source):
    source.mkdir()
    features = {"label": {"_type": "ClassLabel", "names": ["disc", "square"]}}
    for split in ("train", "test"):
        rows = [
            {"image": {"bytes": IMAGES[name], "path": None}, "label": n % 2 if n >= 4 else -1}
            for n, name in enumerate(LABELS)
            if SPLIT_DIRECTORIES[name] == split
        ]
        metadata = {"huggingface": json.dumps({"info": {"features": features}})}
        table = pa.Table.from_pylist(rows).replace_schema_metadata(metadata)
        pq.write_table(table, source / f"{split}-0.parquet")
    assert get_labels(make_snapshot()) == {
        f"train-0.parquet:{row + 1}": ("disc", "square")[row % 2] for row in range(12)
    }


def test_medmnist_arrays_keep_their_splits(make_snapshot, tmp_path):
    rng, counts = np.random.default_rng(0), {"train": 10, "val": 4, "test": 6}
    arrays = {f"{s}_images": rng.integers(0, 255, (n, 8, 8), np.uint8) for s, n in counts.items()}
    arrays |= {f"{s}_labels": np.arange(n, dtype=np.uint8)[:, None] % 2 for s, n in counts.items()}
    np.savez(tmp_path / "set.npz", **arrays)
    snapshot = make_snapshot(tmp_path / "set.npz")
    assert snapshot.summary.counts == {"train": 10, "validation": 4, "test": 6}
    assert get_assignments(snapshot)["val_images[1]"] == ("1", "validation")
