"""The macro-averaged one-vs-rest area under the ROC curve."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from trainshed.problems.classification.metric import ProportionMetric
from trainshed.problems.metric import Linearisation

if TYPE_CHECKING:
    import numpy as np

    from trainshed.problems.classification.predictions import IndexedPredictions


class RocAuc(ProportionMetric):
    """A class's area is P(a positive scores above a negative) (Hanley and McNeil, 1982)."""

    name = "roc_auc"
    display_name = "ROC AUC"
    is_percentage = False
    order = 4

    def compute_value(self, predictions: "IndexedPredictions") -> float | None:
        """Return None if only one class is present. Skips the slower influence terms."""
        areas = [
            _compute_percentile_ranks(scores[is_positive], scores[~is_positive]).mean()
            for scores, is_positive in _iterate_binary_problems(predictions)
        ]
        return float(sum(areas) / len(areas)) if areas else None

    def linearise(self, predictions: "IndexedPredictions") -> Linearisation:
        """Use the placement values of DeLong et al. (1988)."""
        import numpy as np

        areas, influence = [], np.zeros(len(predictions.truth))
        for scores, is_positive in _iterate_binary_problems(predictions):
            positives, negatives = scores[is_positive], scores[~is_positive]
            area = Linearisation.from_mean(_compute_percentile_ranks(positives, negatives))
            complement = Linearisation.from_mean(_compute_percentile_ranks(negatives, positives))
            influence[is_positive] += area.influence
            influence[~is_positive] -= complement.influence
            areas.append(area.value)
        if not areas:
            return Linearisation(0.5, influence)
        return Linearisation(float(np.mean(areas)), influence / len(areas))


def _iterate_binary_problems(
    predictions: "IndexedPredictions",
) -> "Iterator[tuple[np.ndarray, np.ndarray]]":
    """Yield (probabilities, is_positive) for each class with both positives and negatives."""
    for label, support in enumerate(predictions.count_by_label(predictions.truth)):
        if 0 < support < len(predictions.truth):
            yield predictions.get_class_probabilities(label), predictions.truth == label


def _compute_percentile_ranks(values: "np.ndarray", reference: "np.ndarray") -> "np.ndarray":
    """Return the fraction of `reference` below each of `values`; ties count as one half."""
    reference = reference.copy()
    reference.sort()
    ranks = reference.searchsorted(values, "left") + reference.searchsorted(values, "right")
    return ranks / (2 * len(reference))


ROC_AUC = RocAuc()
