"""Batch prediction steps: shard the inputs, predict each shard and concatenate the outputs."""

import tempfile
from functools import reduce
from operator import add
from pathlib import Path

from trainshed.common.errors import InputError
from trainshed.common.progress import track_progress
from trainshed.inference.labelling import ModelLoader
from trainshed.inference.review import Reviewer
from trainshed.modalities.registry import MODALITIES
from trainshed.pipeline.attempts import Attempt, get_run_prefix
from trainshed.pipeline.evaluations.log_retention import store_prediction_log
from trainshed.pipeline.prediction_planning import open_output_file
from trainshed.pipeline.predictions.checks import PredictionChecks
from trainshed.pipeline.predictions.policy import record_policy_effect
from trainshed.pipeline.predictions.suggestions import (
    PoolCollector,
    store_labelled_keys,
    write_suggestions,
)
from trainshed.pipeline.step_state import get_step_state, list_step_parts
from trainshed.problems.problem_type import PROBLEM_TYPES
from trainshed.registry.champions import fetch_model_file
from trainshed.registry.policy import apply_version_policy
from trainshed.registry.versions import ModelVersion, get_version
from trainshed.results.run_request import PredictionRequest, get_run_row
from trainshed.storage.base import compute_file_sha256

MAX_SHARDS = 1024  # Airflow's default limit on mapped tasks


def run_shard_step(attempt: Attempt) -> None:
    request, version = _get_request_and_version(attempt)
    shards: list[str] = []
    modality = MODALITIES[version.card.modality]
    for content in modality.create_shards(
        version.card, request.input, request.allowed, request.shard_size, request.reading
    ):
        if len(shards) == MAX_SHARDS:
            raise InputError(
                f"{request.input} exceeds the limit of {MAX_SHARDS * request.shard_size:,} inputs "
                "per run. Split the input or increase `shard_size`."
            )
        shards.append(f"{attempt.output_prefix}/{len(shards)}")
        attempt.context.store.write(shards[-1], content)
    labelled_key = store_labelled_keys(attempt, version) if request.suggestion_count else None
    with attempt.open_transaction() as connection:
        attempt.mark_done(connection, {"shards": shards, "labelled": labelled_key})


def run_predict_step(attempt: Attempt, load_model: ModelLoader) -> None:
    from trainshed.inference import prediction_log, prediction_table  # pyarrow is slow to import

    context, (request, version) = attempt.context, _get_request_and_version(attempt)
    shard = get_step_state(context, attempt.run_id, "shard").result["shards"][int(attempt.part)]
    card = version.card
    reviewer = Reviewer(card, fetch_model_file(context, version), load_model)
    pool = PoolCollector(attempt, request, reviewer) if request.suggestion_count else None
    input_count, batches = MODALITIES[card.modality].read_shard(
        card, request.input, request.allowed, context.store.read(shard), request.reading
    )
    problem_type, profiles, first_error = PROBLEM_TYPES[card.problem_type], [], None
    with tempfile.TemporaryDirectory(prefix="trainshed-") as directory:
        file, log_file = Path(directory, "labels.parquet"), Path(directory, "log.parquet")
        with (
            prediction_table.open_prediction_writer(file, card) as write,
            prediction_log.open_prediction_log(log_file, card) as write_log,
            track_progress("Predicting", input_count) as advance,
        ):
            for inputs in batches:
                batch = reviewer.predict_batch(inputs)
                if pool:
                    pool.add_batch(inputs, batch)
                else:
                    write(batch)
                    write_log(inputs, batch)
                outputs, readable = batch.targets[0].probabilities, batch.is_valid
                profiles.append(
                    problem_type.build_drift_profile(card.targets[0], outputs[readable])
                )
                if not (first_error or readable.all()):
                    row_index = int(readable.argmin())
                    first_error = f"{batch.inputs[row_index]}: {batch.errors[row_index]}"
                advance(len(batch.inputs))
        key, sha256 = f"{attempt.output_prefix}/{file.name}", compute_file_sha256(file)
        context.store.upload(key, file)
        log = None if pool else store_prediction_log(attempt, log_file)
    profile = reduce(add, profiles).model_dump()
    pool_key = pool.store_pool() if pool else None
    with attempt.open_transaction() as connection:
        attempt.mark_done(
            connection,
            {
                "key": key,
                "sha256": sha256,
                "inputs": input_count,
                "profile": profile,
                "fault": first_error,
                "review": reviewer.review_counts,
                "histograms": reviewer.histograms.tolist(),
                "pool": pool_key,
                "log": log,
            },
        )


def run_collect_step(attempt: Attempt) -> None:
    from trainshed.inference import prediction_table

    context, (request, version) = attempt.context, _get_request_and_version(attempt)
    shards = [
        get_step_state(context, attempt.run_id, "predict", part).result
        for part in list_step_parts(context, attempt.run_id, "predict")
    ]
    checks = PredictionChecks(attempt, version, shards)
    if not checks.readable_count:
        raise InputError(
            f"Nothing in {request.input} could be read as "
            f"{MODALITIES[version.card.modality].example_description}, so nothing was written. "
            f"{checks.first_error}"
        )
    with tempfile.TemporaryDirectory(prefix="trainshed-") as directory:
        output = Path(directory, request.output.rpartition("/")[2])
        if request.suggestion_count:
            write_suggestions(attempt, request, filter(None, (s["pool"] for s in shards)), output)
        else:
            files = (context.store.get_verified_path(s["key"], s["sha256"]) for s in shards)
            with track_progress("Writing", checks.input_count) as advance:
                prediction_table.concatenate_prediction_files(files, output, advance)
        open_output_file(context, attempt.project, request).upload(output)

    with attempt.open_transaction() as connection:
        record_policy_effect(connection, context.store, attempt.run_id, version, request.policy)
        drift = checks.record_results(connection)
        fails = drift.raised and request.policy.fail_on_drift and not request.suggestion_count
        if not fails:
            attempt.mark_done(connection)
    for entry in list(context.store.list(get_run_prefix(attempt.project, attempt.run_id))):
        context.store.delete(entry.key)
    if fails:
        raise InputError(f"{drift.reason} The output was written, but `fail_on_drift` is set.")


def _get_request_and_version(attempt: Attempt) -> tuple[PredictionRequest, ModelVersion]:
    """The version's card follows the request's policy."""
    run = get_run_row(attempt.context, attempt.run_id)
    request = PredictionRequest.model_validate(run.request)
    version = get_version(attempt.context, run.project, run.version)
    return request, apply_version_policy(attempt.context.store, version, request.policy)
