"""One run of the training loop."""

from pydantic import BaseModel

from trainshed.config.fitting import LossName, OptimizerName, RateSchedule

LEARNING_RATES: dict[OptimizerName, float] = {
    "muon": 8e-2,
    "adamw": 3e-3,
    "adam": 3e-3,
    "rmsprop": 1e-3,
    "sgd": 1e-1,
}


class Phase(BaseModel, frozen=True):
    name: str
    epochs: int
    epochs_if_easy: int | None = None
    """The epoch count if the first epoch already has a low error rate."""
    optional: bool = False
    """Whether it is left out if the phase before it makes almost no errors."""
    batch_size: int
    optimizer: OptimizerName
    optimizer_options: dict[str, bool | float] = {}
    learning_rate: float
    rate_schedule: RateSchedule = RateSchedule(name="triangle")
    layer_decay: float = 1
    """The first layer's learning rate divided by the last's; geometric in between."""
    weight_averaging: bool = False
    """Whether a running average of the weights is validated and saved."""
    weight_decay: float
    loss: LossName = "crossentropy"
    label_smoothing: float
    balance: bool = True
    early_stopping: int | None = None
    time_limit: float | None = None
