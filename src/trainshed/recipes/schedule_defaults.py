"""Default epoch counts and batch sizes, which follow from the number of examples."""

import math
from typing import NamedTuple

from trainshed.recipes.recipe import TrainingTask


class EpochBudget(NamedTuple):
    """Train for about `example_count` examples in total, within a range of epochs."""

    example_count: int
    min_epochs: int
    max_epochs: int

    def get_epoch_count(self, dataset_size: int) -> int:
        return clip_round(self.example_count / dataset_size, self.min_epochs, self.max_epochs)


def get_training_length(
    task: TrainingTask, budget: EpochBudget, max_batch_size: int
) -> tuple[int, int, int]:
    """Return the epoch count, batch size and step count. The candidate's keys take precedence."""
    epoch_count = task.candidate.epochs or budget.get_epoch_count(task.example_count)
    batch_size = task.candidate.batch_size or get_batch_size(task.example_count, max_batch_size)
    return epoch_count, batch_size, epoch_count * max(1, task.example_count // batch_size)


def get_batch_size(example_count: int, max_batch_size: int) -> int:
    """Return a power of two that gives about 40 steps per epoch."""
    batch_size = 2 ** round(math.log2(example_count / 40))
    return min(example_count, clip_round(batch_size, 16, max_batch_size))


def clip_round(value: float, minimum: int, maximum: int) -> int:
    return max(minimum, min(maximum, round(value)))
