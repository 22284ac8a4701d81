"""Writes reference_outputs.json: each backbone's reference implementation's output for one image.

Run it after adding a backbone, from the repository's root, with a Python that has torch, timm
and transformers: PYTHONPATH=src python tests/jobs/backbones/reference_outputs.py
"""

import json
from pathlib import Path

import numpy as np

from trainshed.recipes.backbones import BACKBONES

FILE = Path(__file__).with_suffix(".json")


def create_image():
    """Not square, and with odd sides after a few halvings, to expose padding errors."""
    y, x, channel = np.indices((70, 98, 3))
    return (127 + 120 * np.sin(y / (3 + channel)) * np.cos(x * y / 400 + channel)).astype(np.uint8)


def project_vector(vector):
    """Return 16 projections, each of which depends on every entry of `vector`."""
    return np.cos(np.outer(np.arange(1, 17), np.arange(len(vector)))) @ vector


def _compute_reference_output(entry):
    import timm
    import torch
    import transformers

    def preprocess_image(mean, deviation):
        return (
            torch.tensor((create_image() / 255 - mean) / deviation).float().permute(2, 0, 1)[None]
        )

    if entry.family == "dinov2":
        config = transformers.AutoImageProcessor.from_pretrained(entry.repository)
        model = transformers.AutoModel.from_pretrained(entry.repository)
        tokens = model(preprocess_image(config.image_mean, config.image_std)).last_hidden_state[0]
        return torch.cat([tokens[0], tokens[1:].mean(0)])
    model = timm.create_model(f"hf-hub:{entry.repository}", pretrained=True).eval()
    maps = model.forward_features(
        preprocess_image(model.default_cfg["mean"], model.default_cfg["std"])
    )
    if entry.family == "vgg":
        return maps.mean((2, 3))[0]
    return model.forward_head(maps, pre_logits=True)[0]


if __name__ == "__main__":
    lines = []
    for name, entry in BACKBONES.items():
        projections = project_vector(_compute_reference_output(entry).detach().numpy())
        lines.append(f'"{name}": {json.dumps(projections.round(4).tolist())}')
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
