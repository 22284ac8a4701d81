"""Damage each stored file, and kill a run at each write.

Each test runs a seeded sample of its cases, or all of them with `FAULT_SAMPLE_SIZE=1000`.
"""

import os
import random
from contextlib import contextmanager, suppress
from itertools import count, product

import pytest
from sqlalchemy import select

from trainshed.common.errors import TrainshedError
from trainshed.database.tables import runs
from trainshed.maintenance.recovery import find_faults
from trainshed.pipeline.completion import abandon_run
from trainshed.pipeline.garbage_collection import collect_garbage

SAMPLE_SIZE = int(os.environ.get("FAULT_SAMPLE_SIZE", "4"))
WRITE_METHODS = ("write", "create", "upload", "move_file", "delete")

pytestmark = pytest.mark.parametrize(
    ("context", "project"),
    [
        ("directory and sqlite", "table"),
        ("directory and sqlite", "images"),
        ("s3 and postgres", "table"),
    ],
    indirect=True,
)


class KilledError(BaseException):
    pass


def sample_cases(cases, request):
    return random.Random(request.node.name).sample(cases, min(SAMPLE_SIZE, len(cases)))


@contextmanager
def name_case(case):
    try:
        yield
    except Exception as error:
        error.add_note(f"Case: {case}")
        raise


def list_damaged_contents(content, old_content):
    """Return (fault, content) pairs; the content of a removed file is None."""
    faults = [("removed", None)]
    if content:
        faults.append(("truncated", content[: len(content) // 2]))
    if old_content not in (None, content):
        faults.append(("rolled back", old_content))
    return faults


def test_recover_restores_training_after_any_file_is_damaged(project, request):
    old, current = project.backups
    # Run ids and hashes vary, so order the files by what does not.
    keys = sorted(current.files, key=lambda key: (key.split("/")[2], len(current.files[key])))
    cases = [
        (key, *fault, is_run_first)
        for key in keys
        for fault, is_run_first in product(
            list_damaged_contents(current.files[key], old.files.get(key)), (False, True)
        )
    ]
    for key, fault, content, is_run_first in sample_cases(cases, request):
        with name_case((key, fault, is_run_first)):
            current.restore()
            project.store.delete(key) if content is None else project.store.write(key, content)
            if is_run_first:  # it may fail, but only with an error that gives the remedy
                try:
                    error = project.run_week(2, seed=1).error
                except TrainshedError as exception:
                    error = str(exception)
                assert not error or "trainshed recover" in error or "Run again" in error
            project.recover()
            project.get_published_version()
            result = project.run_week(3)
            assert (result.status, result.error) == ("succeeded", None)
            assert result.gate.decision == "promoted" or "snapshot" in result.gate.reason
            collect_garbage(project.context, "shapes", remove=True)
            project.get_published_version()


@contextmanager
def kill_at_write(context, write_index):
    """Fail that write, and every later one: like a killed process, nothing can clean up.

    A write is a change to the store or the commit of a transaction. Yields the write counter.
    """
    counter, transaction = count(), context.database.transaction

    def check_alive():
        if next(counter) >= write_index:
            raise KilledError

    def guard(method):
        return lambda *arguments: check_alive() or method(*arguments)

    @contextmanager
    def open_guarded_transaction(*, writes=True):
        with transaction(writes=writes) as connection:
            yield connection
            if writes:
                check_alive()

    with pytest.MonkeyPatch.context() as patch, suppress(KilledError):
        patch.setattr(context.database, "transaction", open_guarded_transaction)
        for name in WRITE_METHODS:
            patch.setattr(context.store, name, guard(getattr(context.store, name)))
        yield counter


def test_next_run_completes_after_kill_at_any_write(project, request):
    context, backup = project.context, project.backups[0]
    backup.restore()
    with kill_at_write(context, float("inf")) as counter:
        project.run_week(2)
    for write_index in sample_cases(range(next(counter)), request):
        with name_case(write_index):
            backup.restore()
            with kill_at_write(context, write_index):
                project.run_week(2)
                pytest.fail("The run was not killed.")
            assert project.get_published_version() in (1, 2)
            for run in context.database.fetch_rows(select(runs).where(runs.c.status == "running")):
                abandon_run(context, run.id)  # as the next command does
            assert project.run_week(2).status in ("succeeded", "unchanged")
            assert project.get_published_version() == 2
            assert not list(find_faults(context, "shapes"))
