"""The index of a snapshot's examples, sorted by content id."""

import csv
import hashlib
import io
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from trainshed.common.csv_text import escape_formula
from trainshed.config.targets import DEFAULT_TARGET_NAME
from trainshed.datasets.labels import SPLITS, Target
from trainshed.datasets.snapshots.dataset_store import encode_json_array
from trainshed.datasets.targets import EncodedTarget


class ClassChanges(NamedTuple):
    previous_count: int
    relabelled: int
    removed: int


class ExampleMatch(NamedTuple):
    """Dense integer codes for two snapshots' examples; equal examples have equal codes."""

    newer: np.ndarray
    older: np.ndarray

    @classmethod
    def from_keys(cls, newer: np.ndarray, older: np.ndarray) -> Self:
        codes = np.unique(np.concatenate([newer, older]), return_inverse=True)[1]
        return cls(codes[: len(newer)], codes[len(newer) :])


@dataclass(frozen=True)
class ExampleIndex:
    classes: tuple[str, ...]
    contents: np.ndarray
    """Each example's content id. Identical files share one."""
    inputs: list[str]
    labels: np.ndarray
    splits: np.ndarray
    groups: np.ndarray
    former_contents: np.ndarray
    """Content ids of these examples' duplicates and group members that are excluded or deleted."""
    former_groups: np.ndarray
    target: str = DEFAULT_TARGET_NAME
    secondary_targets: tuple[EncodedTarget, ...] = ()
    """The targets after the first."""
    outputs: tuple[str, ...] = ()
    values: np.ndarray | None = None
    """With `outputs`, the first target's; see `EncodedTarget`."""

    @property
    def encoded_targets(self) -> tuple[EncodedTarget, ...]:
        target = Target(self.target, self.classes, self.outputs)
        return (EncodedTarget(target, self.labels, self.values), *self.secondary_targets)

    @property
    def targets(self) -> tuple[Target, ...]:
        return tuple(encoded.target for encoded in self.encoded_targets)

    def stack_target_labels(self) -> np.ndarray:
        """Return label indices of shape (examples, targets); NONE marks a missing label."""
        return np.column_stack(
            [self.labels, *(encoded.labels for encoded in self.secondary_targets)]
        )

    def compute_snapshot_id(self) -> str:
        digest = hashlib.sha256(json.dumps(self.classes).encode() + self.contents.tobytes())
        for column in (self.labels, self.splits, self.groups):
            digest.update(column.astype("<i4").tobytes())
        if self.secondary_targets:
            digest.update(json.dumps([target[:2] for target in self.targets]).encode())
            digest.update(self.stack_target_labels().astype("<i4").tobytes())
        for target, _, values in self.encoded_targets:
            if values is not None:
                digest.update(json.dumps(target.outputs).encode() + values.tobytes())
        return digest.hexdigest()[:16]

    def compute_example_ids(self) -> np.ndarray:
        """Return unique string ids of shape (n,): the content id, suffixed -2, -3, … on repeats."""
        positions = np.arange(len(self.contents))
        is_repeat = np.append(False, self.contents[1:] == self.contents[:-1])
        repeats = positions - np.maximum.accumulate(np.where(is_repeat, 0, positions))
        ids = self.contents.astype("S40" if is_repeat.any() else "S32")
        ids[is_repeat] = np.strings.add(
            self.contents[is_repeat], (-1 - repeats[is_repeat]).astype("S8")
        )
        # Widening ASCII through a view is many times faster than NumPy's string cast.
        return ids.view(np.uint8).astype(np.uint32).view(f"U{ids.itemsize}")

    def count_class_changes(
        self, older: "ExampleIndex", example_match: ExampleMatch
    ) -> dict[str, ClassChanges]:
        if self.values is None and older.values is None:
            class_indices = {name: index for index, name in enumerate(self.classes)}
            new_labels, old_labels = (
                self.labels,
                np.array([class_indices.get(name, len(class_indices)) for name in older.classes])[
                    older.labels
                ],
            )
        else:
            new_labels, old_labels = ExampleMatch.from_keys(
                *(index.encoded_targets[0].get_exact_labels() for index in (self, older))
            )
        width = int(max(new_labels.max(), old_labels.max())) + 1
        removed = ~np.isin(example_match.older, example_match.newer)
        # Identical table rows may have different labels, so one matching label is sufficient.
        same_label = np.isin(
            example_match.older * width + old_labels,
            example_match.newer * width + new_labels,
            kind="sort",
        )
        counts = [
            np.bincount(labels, minlength=len(older.classes)).tolist()
            for labels in (
                older.labels,
                older.labels[~removed & ~same_label],
                older.labels[removed],
            )
        ]
        return dict(zip(older.classes, map(ClassChanges, *counts), strict=True))

    def to_csv(self, order: Sequence[int] | np.ndarray) -> bytes:
        inputs = np.array(self.inputs, object)[order]
        names, codes = np.array(self.classes, object), self.labels
        if self.values is not None:
            names, codes = np.unique(
                self.encoded_targets[0].get_exact_labels(), return_inverse=True
            )
        cells = [escape_formula(name) if isinstance(name, str) else name for name in names.tolist()]
        labels = np.array(cells, object)[codes[order]]
        splits = np.array(SPLITS, object)[self.splits[order]]
        text = io.StringIO()
        writer = csv.writer(text)
        writer.writerow(("input", "label", "split"))
        writer.writerows(zip(map(escape_formula, inputs), labels, splits, strict=True))
        return text.getvalue().encode()

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = vars(self) | {
            name: encode_json_array(vars(self)[name]) for name in ("classes", "inputs")
        }
        del arrays["target"], arrays["secondary_targets"], arrays["outputs"], arrays["values"]
        if self.secondary_targets or self.outputs:
            arrays["targets"] = encode_json_array(self.targets)
        if self.secondary_targets:
            arrays["further_labels"] = np.stack(
                [encoded.labels for encoded in self.secondary_targets]
            )
        for index, encoded in enumerate(self.encoded_targets):
            if encoded.values is not None:
                arrays[f"values_{index}"] = encoded.values
        return arrays

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Self:
        classes, inputs = (json.loads(arrays.pop(name).tobytes()) for name in ("classes", "inputs"))
        stored_targets = [(DEFAULT_TARGET_NAME, classes)]
        if "targets" in arrays:
            stored_targets = json.loads(arrays.pop("targets").tobytes())
        all_labels = [arrays["labels"], *arrays.pop("further_labels", ())]
        first, *secondary = (
            EncodedTarget(
                Target(name, *map(tuple, name_lists)),
                all_labels[index],
                arrays.pop(f"values_{index}", None),
            )
            for index, (name, *name_lists) in enumerate(stored_targets)
        )
        return cls(
            tuple(classes),
            inputs=inputs,
            target=first.target.name,
            secondary_targets=tuple(secondary),
            outputs=first.target.outputs,
            values=first.values,
            **arrays,
        )
