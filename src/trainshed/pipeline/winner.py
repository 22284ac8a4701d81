"""Selection of a run's winner on validation."""

from trainshed.database.context import StorageContext
from trainshed.problems.scores import select_best_name
from trainshed.results.run_result import get_run_result


def select_winner(context: StorageContext, run_id: str) -> str:
    """Return the recorded winner's name, or else that of the best trained candidate."""
    result = get_run_result(context, run_id)
    scores = {item.name: item.validation for item in result.candidates if item.validation}
    return result.winner or select_best_name(scores, str(result.metric))
