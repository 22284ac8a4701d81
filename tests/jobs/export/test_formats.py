"""Exported models, run in their own runtimes on inputs that the caller has not preprocessed."""

import json

import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from PIL import Image
from tf2onnx.convert import from_function

from tests.images import draw_shape
from tests.jobs.helpers import create_settings, run_training
from trainshed.config.export_format import ExportFormat
from trainshed.modalities.image.decode import decode_image
from trainshed.problems.model_card import IntervalRule, ModelCard, TargetRule
from trainshed_jobs.export.exporter import write_checked_formats
from trainshed_jobs.export.outputs import build_named_outputs
from trainshed_jobs.runtime.inference import Predictor


@pytest.fixture(scope="module")
def exported(store, shapes, tmp_path_factory):
    """Return the export's directory, the original's predictor, and files of other sizes."""
    directory = tmp_path_factory.mktemp("formats")
    result, _ = run_training(store, shapes, create_settings(shapes, "scratch", epochs=3), directory)
    (output_directory := directory / "exported").mkdir()
    formats = (ExportFormat.SAVED_MODEL, ExportFormat.ONNX)
    write_checked_formats(result.model_file, shapes, 7, output_directory, formats)
    files = []
    for name, size, mode in zip(
        shapes.classes, [(301, 77), (13, 17), (64, 90)], ["RGB", "L", "RGBA"], strict=True
    ):
        files.append(directory / f"{name}.png")
        draw_shape(name, 0, 96, 1).resize(size).convert(mode).save(files[-1])
    return output_directory, Predictor(result.model_file), files


def assert_matches_original(outputs, predictor, files):
    card = predictor.card
    images = np.stack([decode_image(file.read_bytes(), card.input_shape) for file in files])
    expected = predictor.predict_probabilities(images)
    indices = card.predict_classes(expected)
    assert set(outputs) == {"probabilities", "label", "confidence"}
    np.testing.assert_allclose(outputs["probabilities"], expected, atol=5e-3)
    np.testing.assert_allclose(
        outputs["confidence"], expected[range(len(files)), indices], atol=5e-3
    )
    assert np.array(outputs["label"]).astype(str).tolist() == [card.classes[i] for i in indices]


def test_only_the_requested_formats_are_written(exported):
    assert sorted(entry.name for entry in exported[0].iterdir()) == ["model.onnx", "saved_model"]


def test_saved_model_labels_encoded_files_and_lists_its_classes(exported):
    directory, predictor, files = exported
    model = tf.saved_model.load(str(directory / "saved_model/7"))
    contents = tf.constant([file.read_bytes() for file in files])
    assert_matches_original(model.signatures["serving_default"](contents), predictor, files)
    classes = model.signatures["metadata"]()["classes"].numpy()
    assert classes.tolist() == [b"disc", b"ring", b"square"]
    card_file = directory / "saved_model/7/assets.extra/trainshed.json"
    assert ModelCard.model_validate_json(card_file.read_bytes()) == predictor.card


def test_onnx_model_labels_pixels_of_any_size_and_lists_its_classes(exported):
    directory, predictor, files = exported
    session = onnxruntime.InferenceSession(directory / "model.onnx")
    names = [output.name for output in session.get_outputs()]
    assert names[0] == "probabilities"
    for file in files:
        pixels = np.atleast_3d(np.asarray(Image.open(file), "float32"))[None]
        outputs = dict(zip(names, session.run(None, {"pixels": pixels}), strict=True))
        assert_matches_original(outputs, predictor, [file])
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["classes"]) == ["disc", "ring", "square"]


def test_onnx_outputs_follow_each_decision_rule_and_avoid_input_names():
    interval = IntervalRule(coverage=0.9, values=(0, 10, 20), radii=(1, 3, 2))
    rules = [
        TargetRule(name="kind", classes=("a", "b"), decision_weights=(1, 4)),
        TargetRule(name="tags", classes=("x", "y"), thresholds=(0.2, 0.8)),
        TargetRule(name="mass", classes=("mass",), interval=interval),
    ]
    card = ModelCard.from_rules(rules, input_shape=(1,))

    @tf.function(input_signature=[tf.TensorSpec((None, 5), name="outputs")])
    def apply_rules(outputs):
        parts = build_named_outputs(card, card.split_by_target(outputs), ["confidence"])
        return {name: tensor for part in parts for name, tensor in part.items()}

    model, _ = from_function(apply_rules, apply_rules.input_signature)
    probabilities = [[0.75, 0.25], [0.875, 0.125], [0.125, 0.875]]
    feed = {"outputs": np.float32(np.column_stack([probabilities, probabilities, [-5, 5, 15]]))}
    expected = {
        "label": ["b", "a", "b"],
        "confidence_": [0.25, 0.875, 0.875],
        "tags.labels": [[True, False], [True, False], [False, True]],
        "mass.value": [-5, 5, 15],
        "mass.lower": [-6, 3, 12.5],
        "mass.upper": [-4, 7, 17.5],
    }
    actual = onnxruntime.InferenceSession(model.SerializeToString()).run(list(expected), feed)
    assert [values.tolist() for values in actual] == list(expected.values())
