"""The conditions of the training steps. Each takes (context, run_id, part)."""

from trainshed.database.context import StorageContext
from trainshed.pipeline.step_state import get_step_state, list_candidate_rows
from trainshed.registry.versions import get_champion
from trainshed.results.run_request import get_run_row, get_training_request


def has_missing_embeddings(context: StorageContext, run_id: str, backbone: str) -> bool:
    return backbone in get_step_state(context, run_id, "snapshot").result["to_embed"]


def is_candidate_untrained(context: StorageContext, run_id: str, name: str) -> bool:
    return any(row.name == name and not row.model for row in list_candidate_rows(context, run_id))


def has_champion(context: StorageContext, run_id: str, _part: str) -> bool:
    return get_champion(context, get_run_row(context, run_id).project) is not None


def has_trained_candidate(context: StorageContext, run_id: str, _part: str) -> bool:
    return any(row.model for row in list_candidate_rows(context, run_id))


def needs_audit(context: StorageContext, run_id: str, part: str) -> bool:
    has_audit_source = get_training_request(context, run_id).project.audit is not None
    return has_audit_source and has_trained_candidate(context, run_id, part)
