"""Pretrained backbones, by short name or Hugging Face id."""

import re
from typing import Literal, NamedTuple

from trainshed.config.base import Effort

Family = Literal["vgg", "resnet", "efficientnet", "mobilenet", "convnext", "dinov2"]


class Backbone(NamedTuple):
    repository: str
    """The Hugging Face repository that holds its `model.safetensors`."""
    family: Family
    blocks: int
    """The number of blocks above the stem. Fine-tuning unfreezes whole blocks."""
    unfreeze: int
    learning_rate: float
    """The peak rate for fine-tuning with AdamW."""
    sides: tuple[int, int, int] = (128, 224, 288)
    """The input side length for photographs, at effort quick, standard and best."""
    stride: int = 32
    """Input pixels per output position, along one side."""


BACKBONES = {
    "dinov2-small": Backbone("facebook/dinov2-small", "dinov2", 12, 3, 1e-4, (98, 154, 224), 14),
    "dinov2-base": Backbone("facebook/dinov2-base", "dinov2", 12, 3, 1e-4, (98, 154, 224), 14),
    "convnext-tiny": Backbone("timm/convnext_tiny.fb_in22k_ft_in1k", "convnext", 18, 3, 3e-4),
    "efficientnet-b0": Backbone("timm/efficientnet_b0.ra_in1k", "efficientnet", 17, 6, 1e-3),
    "mobilenetv3": Backbone("timm/mobilenetv3_large_100.ra_in1k", "mobilenet", 16, 4, 1e-3),
    "resnet18": Backbone("timm/resnet18.a1_in1k", "resnet", 8, 2, 1e-3),
    "resnet34": Backbone("timm/resnet34.tv_in1k", "resnet", 16, 3, 2e-4),
    "resnet50": Backbone("timm/resnet50.a1_in1k", "resnet", 16, 3, 1e-3),
    "vgg16": Backbone("timm/vgg16.tv_in1k", "vgg", 5, 1, 5e-5, (128, 224, 224)),
}
DEFAULT_BACKBONE = "dinov2-small"
DEFAULT_GPU_BACKBONE = "dinov2-base"

# For a Hugging Face id, by architecture: the entry that supplies its defaults, and its block count.
ARCHITECTURES = {
    "dinov2-small": ("dinov2-small", 12),
    "dinov2-base": ("dinov2-base", 12),
    "dinov2-large": ("dinov2-base", 24),
    "convnext_tiny": ("convnext-tiny", 18),
    "convnext_small": ("convnext-tiny", 36),
    "convnext_base": ("convnext-tiny", 36),
    "convnext_large": ("convnext-tiny", 36),
    "efficientnet_b0": ("efficientnet-b0", 17),
    "efficientnet_b1": ("efficientnet-b0", 24),
    "efficientnet_b2": ("efficientnet-b0", 24),
    "efficientnet_b3": ("efficientnet-b0", 27),
    "mobilenetv3_large_100": ("mobilenetv3", 16),
    "resnet18": ("resnet34", 8),
    "resnet34": ("resnet34", 16),
    "resnet50": ("resnet34", 16),
    "resnet101": ("resnet34", 33),
    "resnet152": ("resnet34", 50),
    "vgg16": ("vgg16", 5),
    "vgg19": ("vgg16", 5),
}


def get_backbone(name: str) -> Backbone:
    """Look up a short name or a Hugging Face id offline; raise `ValueError` if unsupported."""
    for short_name, backbone in BACKBONES.items():
        if name in (short_name, backbone.repository):
            return backbone
    if (architecture := parse_architecture(name)) not in ARCHITECTURES:
        raise ValueError(
            f"expected one of {', '.join(BACKBONES)}, or a Hugging Face id "
            f"OWNER/ARCHITECTURE[.TAG] for one of {', '.join(ARCHITECTURES)}"
        )
    short_name, block_count = ARCHITECTURES[architecture]
    return BACKBONES[short_name]._replace(repository=name, blocks=block_count)


def parse_architecture(repository: str) -> str:
    """Return `resnet18` for `timm/resnet18.a1_in1k`, and "" for a malformed id."""
    match = re.fullmatch(r"\w[\w-]*/([\w-]+)(\.[\w-]+)*", repository, re.ASCII)
    return match[1] if match else ""


def uses_gpu_defaults(effort: Effort | None, gpu_count: int) -> bool:
    """Whether a recipe's defaults are the larger ones for a GPU."""
    return gpu_count > 0 and effort != "quick"


def select_backbone_name(requested: str | None, effort: Effort | None, gpu_count: int) -> str:
    default = DEFAULT_GPU_BACKBONE if uses_gpu_defaults(effort, gpu_count) else DEFAULT_BACKBONE
    return requested or default


class Pin(NamedTuple):
    commit: str
    sha256: str
    """Of the repository's `model.safetensors` at `commit`."""


PINS = {
    "facebook/dinov2-small": Pin(
        "ed25f3a31f01632728cabb09d1542f84ab7b0056",
        "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
    ),
    "facebook/dinov2-base": Pin(
        "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
        "d73036b56966966d07975d696bde331762f37297e2f095de8cea0040c3aa0841",
    ),
    "timm/convnext_tiny.fb_in22k_ft_in1k": Pin(
        "bc48a87f119bae1b06418f5340bfa97ef75d4609",
        "77b619e187de71bce58721689da0c009e84cc20677293d7d43105307e34d868a",
    ),
    "timm/efficientnet_b0.ra_in1k": Pin(
        "1b5383e5f79cc0f7fc067e372f8f26a5fa73f26a",
        "d569899762ea9b1384ee07f4af64805cf8caa1c55f9253ebb1080dc40e87a2cd",
    ),
    "timm/mobilenetv3_large_100.ra_in1k": Pin(
        "96f46a1c52932f27492dff66c72378eb99b443a7",
        "f425af34cc1cead2b5d6211f789a1f30b94835dc32f9c0fcc5a916e4fd2dde85",
    ),
    "timm/resnet18.a1_in1k": Pin(
        "491b427b45c94c7fb0e78b5474cc919aff584bbf",
        "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
    ),
    "timm/resnet34.tv_in1k": Pin(
        "1b7b21cca82ff974d341713f777bf740c2db38c4",
        "0bb82595a564991a9d424708b33f5d843f5aaed7f6c0886ff10849ff97022235",
    ),
    "timm/resnet50.a1_in1k": Pin(
        "767268603ca0cb0bfe326fa87277f19c419566ef",
        "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb",
    ),
    "timm/vgg16.tv_in1k": Pin(
        "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
        "57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8",
    ),
}
