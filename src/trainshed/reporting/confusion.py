"""The confusion matrix, in forms that stay readable with hundreds of classes."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from PIL import Image

from trainshed.problems.classification.predictions import IndexedPredictions
from trainshed.reporting.thumbnails import encode_data_uri

MAX_TABLE_CLASSES = 20
_MAX_CONFUSED_PAIRS = 15
_MAX_HEATMAP_SIZE = 1000
_HEATMAP_COLOUR = (59, 130, 246)


class ConfusedPair(NamedTuple):
    truth: str
    predicted: str
    examples: int
    share: float


@dataclass(frozen=True)
class ConfusionMatrix:
    labels: list[str]
    """All classes, or the most confused ones if there are over `MAX_TABLE_CLASSES`."""
    rows: list[list[tuple[int, float]]]
    """Each cell's count, and its fraction of the true class."""
    heatmap_uri: str | None
    """Data URI of a heatmap of the full matrix, if the table shows only a subset."""
    confused_pairs: list[ConfusedPair]

    @classmethod
    def from_predictions(cls, predictions: IndexedPredictions) -> Self:
        """Build from non-zero cells only, since the dense matrix may not fit in memory."""
        labels, size = predictions.labels, len(predictions.labels)
        flat_indices, counts = np.unique(
            predictions.truth * size + predictions.predicted, return_counts=True
        )
        cells = np.column_stack(np.divmod(flat_indices, size))
        fractions = counts / predictions.count_by_label(predictions.truth)[cells[:, 0]]
        entries = {
            (i, j): (count, fraction)
            for (i, j), count, fraction in zip(
                cells.tolist(), counts.tolist(), fractions.tolist(), strict=True
            )
        }
        error_cells = sorted(((i, j) for i, j in entries if i != j), key=lambda c: -entries[c][0])
        # Prioritise both classes of each frequent error, so that the table shows those cells.
        by_priority = [label for cell in error_cells for label in cell] + list(range(size))
        selected = sorted(list(dict.fromkeys(by_priority))[:MAX_TABLE_CLASSES])
        return cls(
            labels=[labels[i] for i in selected],
            rows=[[entries.get((i, j), (0, 0.0)) for j in selected] for i in selected],
            heatmap_uri=_render_heatmap(cells, fractions, size) if len(selected) < size else None,
            confused_pairs=[
                ConfusedPair(labels[i], labels[j], *entries[i, j])
                for i, j in error_cells[:_MAX_CONFUSED_PAIRS]
            ],
        )


def _render_heatmap(cells: np.ndarray, fractions: np.ndarray, label_count: int) -> str:
    """Render each pixel as the maximum of its cells; a square root keeps rare errors visible."""
    side = min(label_count, _MAX_HEATMAP_SIZE)
    alpha = np.zeros((side, side), np.uint8)
    np.maximum.at(
        alpha, tuple(cells.T * side // label_count), (255 * np.sqrt(fractions)).astype(np.uint8)
    )
    image = Image.new("RGB", alpha.shape, _HEATMAP_COLOUR)
    image.putalpha(Image.fromarray(alpha))
    return encode_data_uri(image, "png")
