"""Activation of a project's prediction policy, and the record of its effect on a version."""

from sqlalchemy import Connection, delete, insert

from trainshed.config.policy import PredictionPolicy
from trainshed.database.context import StorageContext
from trainshed.database.tables import policy_effects
from trainshed.problems.policy import measure_policy_effect
from trainshed.registry import journal
from trainshed.registry.policy import apply_version_policy, read_held_out_predictions, write_policy
from trainshed.registry.versions import ModelVersion, get_champion
from trainshed.results.run_request import get_training_request
from trainshed.storage import Store


def activate_run_policy(context: StorageContext, run_id: str) -> None:
    """Make a training run's policy the project's, whether or not the run trained anything."""
    project = get_training_request(context, run_id).project
    policy = PredictionPolicy.from_project(project)
    with journal.lock_project(context, project.name) as connection:
        write_policy(context.store, project.name, policy)
        if champion := get_champion(context, project.name):
            version = apply_version_policy(context.store, champion, policy)
            record_policy_effect(connection, context.store, run_id, version, policy)


def record_policy_effect(
    connection: Connection,
    store: Store,
    run_id: str,
    version: ModelVersion,
    policy: PredictionPolicy,
) -> None:
    """`version` is the result of `apply_version_policy`."""
    connection.execute(delete(policy_effects).where(policy_effects.c.run == run_id))
    test = read_held_out_predictions(store, version, "test")
    if test and (effect := measure_policy_effect(version.card, policy, test)):
        row = {"run": run_id, "version": version.number, **effect.model_dump()}
        connection.execute(insert(policy_effects).values(row))
