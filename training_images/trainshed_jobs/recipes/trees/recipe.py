"""The training of the recipes `trees` and `ensemble`."""

from trainshed.modalities.tabular.snapshot import TableSnapshot
from trainshed.recipes.settings import Settings
from trainshed.storage import Store
from trainshed_jobs.recipes.encoded_table import EncodedTable
from trainshed_jobs.recipes.mlp import fit_network_component
from trainshed_jobs.recipes.trees.blending import blend_components
from trainshed_jobs.recipes.trees.components import fit_tree_components
from trainshed_jobs.runtime.backend import keras
from trainshed_jobs.training.saving import Calibration
from trainshed_jobs.training.trainer import Trainer


def fit(
    store: Store, snapshot: TableSnapshot, settings: Settings, trainer: Trainer
) -> tuple[keras.Model, Calibration]:
    """Blend the trees of `settings.boosters` with the networks of `settings.epoch_factors`."""
    table = EncodedTable.from_snapshot(snapshot, settings)
    components = fit_tree_components(table, snapshot, settings, trainer)
    components += (
        fit_network_component(table, snapshot, settings, trainer, epoch_factor)
        for epoch_factor in settings.epoch_factors
    )
    return blend_components(components, table, snapshot, settings, trainer.objective)
