"""Verification of a project, for `doctor`, and its repair, for `recover`."""

from collections.abc import Iterator

from trainshed.database.context import StorageContext
from trainshed.maintenance import data_checks, registry_checks
from trainshed.maintenance.fault import Fault

# In order of repair: each check assumes that the faults of the earlier ones are repaired.
CHECKS = (
    registry_checks.check_history,
    registry_checks.check_project_file_marker,
    registry_checks.check_policy,
    registry_checks.check_models,
    registry_checks.check_champion_json,
    registry_checks.check_reports,
    data_checks.check_file_contents,
    data_checks.check_ledger,
    data_checks.check_champion_snapshot,
)


def find_faults(context: StorageContext, project: str) -> Iterator[Fault]:
    """Yield the project's faults without changing anything. It reads every stored file."""
    if registry_checks.is_database_behind(context, project):  # the records would mislead the rest
        yield from registry_checks.check_history(context, project)
    else:
        for check in CHECKS:
            yield from check(context, project)


def repair_faults(context: StorageContext, project: str) -> Iterator[Fault]:
    """Yield each of the project's faults, after repairing it if that is possible."""
    for check in CHECKS:
        for fault in check(context, project):
            if fault.repair:
                fault.repair()
            yield fault
