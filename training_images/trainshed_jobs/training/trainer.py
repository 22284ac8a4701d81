"""The training loop of every recipe."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from trainshed.common.errors import InputError
from trainshed.common.progress import log_progress, track_progress
from trainshed.datasets.snapshots.snapshot import InputArray
from trainshed.recipes.phase import Phase
from trainshed.storage import Store
from trainshed_jobs.modalities.image.augmentation import Augmenter
from trainshed_jobs.problems.objective import Objective
from trainshed_jobs.runtime.backend import keras, ops
from trainshed_jobs.runtime.inference import compute_outputs
from trainshed_jobs.training.batches import (
    Chunk,
    generate_chunks,
    load_to_device_if_small,
    prefetch_items,
)
from trainshed_jobs.training.checkpoints import Checkpoints, Progress, State
from trainshed_jobs.training.optimizers import build_optimizer, compute_learning_rates
from trainshed_jobs.training.saving import clone_with_weights
from trainshed_jobs.training.train_step import RunSteps, compile_steps, mirror_variables

# The approximate upper bound on validation time, as a fraction of training time.
VALIDATION_TIME_FRACTION = 0.05
MIN_VALIDATION_COUNT = 4
EASY_RECALL = 0.97
# The number of steps in a call has no effect on the model.
SECONDS_PER_CALL = 0.5


@dataclass
class Trainer:
    """Fits a candidate's phases in order. Each resumes from an earlier attempt's checkpoint."""

    store: Store
    checkpoint_prefix: str
    on_epoch: Callable[[dict], None]
    seed: int
    objective: Objective
    validation_labels: np.ndarray
    """`Examples.truths` of the first target, which selects the best epoch."""
    devices: Sequence[str] = ()
    epochs_done: int = 0
    _steps_per_call: int = 1

    @property
    def labels(self) -> np.ndarray:
        return self.objective.labels[:, 0]

    @cached_property
    def _baseline_loss(self) -> float:
        return self.objective.compute_baseline_loss(self.validation_labels)

    def fit(
        self,
        network: keras.Model,
        phase: Phase,
        train: InputArray,
        validation: InputArray,
        augmenter: Augmenter | None = None,
    ) -> None:
        """Train `network`, whose output is logits, and restore the weights of its best epoch."""
        with mirror_variables(self.devices):
            learner = clone_with_weights(network) if len(self.devices) > 1 else network
            model = augmenter.wrap_network(learner) if augmenter else learner
            loss = partial(self.objective.compute_loss, phase=phase)
            optimizer = build_optimizer(phase)
            run_steps = compile_steps(model, optimizer, loss, self.objective.compute_accuracy)
        variables = [*learner.variables, *model.optimizer.variables]
        self._steps_per_call = 1

        checkpoints = Checkpoints(
            self.store,
            f"{self.checkpoint_prefix}/{phase.name}",
            value_count=sum(math.prod(variable.shape) for variable in variables),
        )
        state = checkpoints.load_latest() or State(Progress(planned_epochs=phase.epochs))
        progress = state.progress
        if progress.epochs:
            log_progress(f"Resuming after epoch {progress.epochs[-1]['epoch']}")
            for variable, value in zip(variables, state.variables, strict=True):
                variable.assign(value)
            for record in progress.epochs:
                self.on_epoch(record)

        get_targets = partial(
            self.objective.build_targets,
            weights=self.objective.compute_label_weights(phase),
            phase=phase,
        )
        chunks = generate_chunks(
            train,
            get_targets,
            augmenter.sample_parameters if augmenter else None,
            batch_size=phase.batch_size,
            seed=self.seed,
            first_epoch=self.epochs_done + len(progress.epochs) + 1,
        )
        step_count = len(train) // phase.batch_size
        validation_interval = self._get_validation_interval(phase)
        validation = load_to_device_if_small(validation)
        with closing(prefetch_items(chunks)) as chunks:
            while not progress.finished:
                epoch_number, start_time = len(progress.epochs) + 1, time.monotonic()
                record, progress.finished = self._run_epoch(
                    run_steps, phase, chunks, step_count, progress
                )
                if progress.finished or (epoch_number - 1) % validation_interval == 0:
                    with optimizer.use_averaged_weights(model.trainable_variables):
                        if learner is not network:
                            network.set_weights(learner.get_weights())
                        record |= self._validate(network, phase, validation, state)
                progress.epochs.append(record | {"seconds": time.monotonic() - start_time})
                if checkpoints.is_due():
                    state.variables = [variable.numpy() for variable in variables]
                    checkpoints.save(state)
                self.on_epoch(progress.epochs[-1])
        network.set_weights(state.best_weights)
        self.epochs_done += len(progress.epochs)

    def _run_epoch(
        self,
        run_steps: RunSteps,
        phase: Phase,
        chunks: Iterator[Chunk],
        step_count: int,
        progress: Progress,
    ) -> tuple[dict, bool]:
        """Return the epoch's record, and whether the schedule has ended."""
        epoch_number = len(progress.epochs) + 1
        seconds_spent = sum(record["seconds"] for record in progress.epochs)
        epoch, start_time = self.epochs_done + epoch_number, time.monotonic()
        epoch_fractions = (
            epoch_number - 1 + (np.arange(step_count) + 0.5) / step_count
        ) / progress.planned_epochs
        results, rates, start, chunk = [], [], 0, next(chunks)
        with track_progress(f"Epoch {epoch}", step_count) as advance:
            while start < step_count:
                now = time.monotonic()
                time_fraction = (seconds_spent + now - start_time) / (phase.time_limit or math.inf)
                if time_fraction >= 1 and start:
                    break
                if start == chunk.steps.stop:
                    chunk = next(chunks)
                stop = min(chunk.steps.stop, start + self._steps_per_call)
                fractions = np.maximum(epoch_fractions[start:stop], time_fraction)
                rates.append(compute_learning_rates(fractions, epoch_number, phase))
                offset = start - chunk.steps.start
                results.append(run_steps(rates[-1], chunk.inputs, chunk.targets, offset))
                _require_finite(results[-1], phase, epoch)
                self._update_steps_per_call(stop - start, time.monotonic() - now, phase)
                advance(stop - start)
                start = stop
        loss, accuracy = np.concatenate(results).mean(axis=0).tolist()
        record = {
            "epoch": epoch,
            "phase": phase.name,
            "loss": loss,
            "accuracy": accuracy if self.objective.has_accuracy else None,
            "val_loss": None,
            "val_accuracy": None,
            "learning_rate": float(np.concatenate(rates).mean()),
        }
        return record, time_fraction >= 1 or epoch_number == progress.planned_epochs

    def _update_steps_per_call(self, step_count: int, seconds: float, phase: Phase) -> None:
        """A time limit needs short calls, since the clock is read only between them."""
        max_seconds = min(SECONDS_PER_CALL, (phase.time_limit or math.inf) / 100)
        self._steps_per_call = max(1, int(step_count * max_seconds / seconds))

    def _get_validation_interval(self, phase: Phase) -> int:
        if phase.early_stopping:
            return 1
        cost = len(self.validation_labels) / (3 * len(self.labels))  # no backward pass
        return max(
            1, min(round(cost / VALIDATION_TIME_FRACTION), phase.epochs // MIN_VALIDATION_COUNT)
        )

    def _validate(
        self, network: keras.Model, phase: Phase, validation: InputArray, state: State
    ) -> dict:
        """Return the validation metrics. Updates the best weights and the planned epoch count."""
        progress = state.progress
        epoch_number = len(progress.epochs) + 1
        logits = compute_outputs(network, validation)[:, self.objective.target_slices[0]]
        _require_finite(logits, phase, self.epochs_done + epoch_number)

        result = self.objective.evaluate_logits(logits, self.validation_labels)
        if not progress.best_epoch or result.selection_loss <= progress.best_loss:
            progress.best_epoch, progress.best_loss = epoch_number, result.selection_loss
            state.best_weights = [ops.copy(weight) for weight in network.weights]
        if phase.early_stopping and epoch_number - progress.best_epoch >= phase.early_stopping:
            progress.finished = True
        if epoch_number == 1 and phase.epochs_if_easy and result.mean_recall >= EASY_RECALL:
            progress.planned_epochs = min(phase.epochs, max(2, phase.epochs_if_easy))
        gain = 1 - result.selection_loss / self._baseline_loss if self._baseline_loss > 0 else None
        return {"val_loss": result.loss, "val_accuracy": result.accuracy, "val_gain": gain}


def _require_finite(values: np.ndarray, phase: Phase, epoch: int) -> None:
    if not np.isfinite(values).all():
        raise InputError(
            f"Training diverged: the loss is not finite in epoch {epoch}. Set a `learning_rate` "
            f"lower than {phase.learning_rate:g}."
        )
