"""The `review` column: which predictions a person should check."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np

from trainshed.inference.labelling import ModelLoader, PredictionBatch
from trainshed.modalities.modality import InputBatch
from trainshed.monitoring.reference import read_reference
from trainshed.problems.model_card import ModelCard

LOW_CONFIDENCE, OUT_OF_DISTRIBUTION = "low_confidence", "out_of_distribution"


class Reviewer:
    """Predicts batches, fills in their `review`, and totals what the drift check needs."""

    def __init__(self, card: ModelCard, model_file: Path, load_model: ModelLoader) -> None:
        self.card, self.reference = card, read_reference(model_file, card)
        uses_embeddings = bool(self.reference and self.reference.uses_embeddings)
        self._predict: Callable[[np.ndarray], np.ndarray] = load_model(model_file, uses_embeddings)
        self.review_counts = Counter[str]()
        self.histograms = np.zeros(self.reference.counts.shape[1] if self.reference else 0, int)

    def predict_batch(self, batch: InputBatch) -> PredictionBatch:
        values, card = np.asarray(batch.values), self.card
        predictions = PredictionBatch.from_inputs(
            card, batch._replace(values=values), self._predict
        )
        is_low_confidence, is_flagged = np.zeros((2, len(batch.names)), bool)
        if card.min_confidence is not None:
            is_low_confidence = predictions.targets[0].confidence < card.min_confidence
        if self.reference and len(values):
            inspection = self.reference.inspect_inputs(values, predictions.embeddings)
            is_flagged[predictions.is_readable] = inspection.is_out_of_distribution
            self.histograms += np.concatenate(inspection.histograms)
        masks = {OUT_OF_DISTRIBUTION: is_flagged, LOW_CONFIDENCE: is_low_confidence & ~is_flagged}
        for reason, mask in masks.items():
            predictions.review[mask] = reason
            self.review_counts[reason] += int(mask.sum())
        return predictions
