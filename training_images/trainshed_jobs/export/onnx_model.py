"""The metadata of an exported ONNX file, and its execution in ONNX Runtime."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from trainshed.problems.model_card import ModelCard


def annotate_onnx_model(file: Path, card: ModelCard, output_names: list[list[str]]) -> None:
    """Add the classes and the card, and put each target's own output first, in target order."""
    model = onnx.load(file)
    order = [names[0] for names in output_names]
    order += [name for names in output_names for name in names[1:]]
    model.graph.output.sort(key=lambda output: order.index(output.name))
    metadata = {"classes": json.dumps(card.classes), "trainshed": card.model_dump_json()}
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, file)


def run_onnx_model(file: Path, feed: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    outputs = session.run(None, {node.name: feed[node.name] for node in session.get_inputs()})
    return dict(zip((node.name for node in session.get_outputs()), outputs, strict=True))
