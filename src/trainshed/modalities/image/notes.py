"""Notes and findings about images, for the snapshot summary."""

from collections.abc import Collection, Iterator
from pathlib import PurePosixPath

import numpy as np

from trainshed.common.finding import Finding
from trainshed.common.finding_kinds.data import (
    COLOUR_DISCARDED,
    LEAKING_METADATA,
    UNGROUPED_EXAMPLES,
)
from trainshed.datasets.labels import TRAIN, Annotation
from trainshed.datasets.quick_model import QuickModel, bin_categories, bin_numbers
from trainshed.datasets.schema import MAX_WHITE_LEVEL
from trainshed.datasets.snapshots.example_index import ExampleIndex
from trainshed.datasets.snapshots.summary import Note, format_truncated_list
from trainshed.modalities.image.decode import Shape

LEAK_SAMPLE_SIZE, MIN_LEAK_EXAMPLES, MIN_LEAK_SKILL = 2_000, 10, 0.8


def get_ungrouped_findings(labelled: list[Annotation], names: list[str]) -> list[Finding]:
    """Report inputs without a group: an incomplete pattern or column causes silent leakage."""
    ungrouped = [name for name, item in zip(names, labelled, strict=True) if not item.group]
    if 0 < len(ungrouped) < len(names):
        listed = format_truncated_list(ungrouped)
        message = f"Images without a group are split individually: {listed}."
        return [UNGROUPED_EXAMPLES.create_finding(message)]
    return []


def find_metadata_leaks(
    example_index: ExampleIndex, fingerprints: np.ndarray, source_labels: Collection[str]
) -> Iterator[Finding]:
    """Report file properties that alone predict the class; `fingerprints` has a row per example."""
    rows = np.flatnonzero(example_index.splits == TRAIN)[:LEAK_SAMPLE_SIZE]
    labels = example_index.labels[rows]
    if len(rows) - np.bincount(labels).max(initial=0) < MIN_LEAK_EXAMPLES:
        return
    paths = [PurePosixPath(example_index.inputs[row]) for row in rows]
    names = {label.casefold() for label in source_labels}
    # Directories that are named after a label are the usual layout, not a property of the images.
    directories = [
        "/".join(part for part in path.parent.parts if not any(n in part.casefold() for n in names))
        for path in paths
    ]
    suffixes = [path.suffix.lower().replace("jpeg", "jpg").replace("tiff", "tif") for path in paths]
    sample = fingerprints[rows]
    bins = {
        "width": bin_numbers(sample["width"].astype(float)),
        "height": bin_numbers(sample["height"].astype(float)),
        "format": bin_categories(np.array(suffixes)),
    }
    if len(set(directories)) <= len(example_index.classes):  # more would be subclasses or subjects
        bins["directory"] = bin_categories(np.array(directories))
    model = QuickModel(bins, labels, example_index.groups[rows])
    scores = {"size": model.compute_score({"format", "directory"})} | model.column_scores
    for name in ("size", "format", "directory"):
        if model.get_skill(score := scores.get(name, 0)) >= MIN_LEAK_SKILL:
            message = (
                f"An image's {name} alone predicts its class, with a balanced accuracy of "
                f"{score:.1%}, so a model may learn the images' origin rather than their content."
            )
            yield LEAKING_METADATA.create_finding(message, name)


def get_size_notes(fingerprints: np.ndarray, shape: Shape) -> list[Note]:
    height, width, channels = shape
    scales = np.sqrt(fingerprints["height"] / height * fingerprints["width"] / width)
    mode = "grey" if channels == 1 else "colour"
    note = f"Images are stored uncropped at {height}×{width}, in {mode}"
    if (factors := scales[scales >= 1.05]).size:
        note += (
            f". {factors.size:,} {'was' if factors.size == 1 else 'were'} downscaled: typically "
            f"{np.median(factors):.1f}× a side, at most {factors.max():.1f}×. "
            "Raise `image_size` if small details matter."
        )
    else:
        note += ". None was downscaled."
    if coloured := (fingerprints["channels"] > channels).sum():
        return [
            note,
            COLOUR_DISCARDED.create_finding(f"Colour images converted to grey: {coloured:,}."),
        ]
    return [note]


def get_white_level_notes(white_level: int) -> list[str]:
    note = f"16-bit images hold {white_level.bit_length()}-bit data: white level {white_level:,}."
    return [note] * (0 < white_level < MAX_WHITE_LEVEL)
