import pytest

from tests.images import write_shapes
from tests.maintenance.backups import Backup
from tests.pipeline.harness import local_storage_only
from trainshed.common.errors import InputError
from trainshed.database.tables import metadata, projects
from trainshed.maintenance.deletion import (
    delete_project,
    discard_empty_project,
    list_project_contents,
)
from trainshed.maintenance.projects import list_all_projects
from trainshed.pipeline.completion import finish_run


def references_projects(table):
    parents = {key.column.table for key in table.foreign_keys} - {table}
    return table is projects or any(map(references_projects, parents))


def test_every_table_references_projects():
    """`delete` finds a project's rows through foreign keys."""
    assert [table.name for table in metadata.sorted_tables if not references_projects(table)] == []


def test_delete_removes_one_project_and_refuses_during_run(project, context):
    before = Backup(context)
    project.run_week(2, name="shapes_2")
    run_id = project.plan_week(2, name="shapes_2")
    with pytest.raises(InputError, match=f"Run {run_id} .* is in progress"):
        delete_project(context, "shapes_2")
    finish_run(context, run_id)
    contents = list_project_contents(context, "shapes_2")
    assert {entry.key for entry in contents.entries} == Backup(context).files.keys() - before.files
    assert (contents.row_counts["runs"], contents.row_counts["versions"]) == (2, 1)
    delete_project(context, "shapes_2")
    assert vars(Backup(context)) == vars(before)
    assert list_all_projects(context) == ["shapes"]
    assert project.run_week(1, name="shapes_2").gate.version == 1


@local_storage_only
def test_project_in_only_the_store_or_only_the_database_is_deleted(project, context):
    backup = project.backups[1]
    delete_project(context, "shapes")
    for restore in (backup.restore_store, backup.restore_database):
        restore()
        assert list_all_projects(context) == ["shapes"]
        delete_project(context, "shapes")
        assert list_all_projects(context) == []


@local_storage_only
def test_failed_run_discards_only_a_new_project(project, context):
    for name in ("shapes", "typo"):
        result = project.pipeline.run_training(name=name, data="missing.csv", label="shape")
        discard_empty_project(context, result)
    assert list_all_projects(context) == ["shapes"]


@local_storage_only
def test_refused_run_keeps_user_files_in_the_project_directory(pipeline, context):
    key = "projects/pets/data/pets.csv"
    context.store.write(key, content := b"weight,species\n4,cat\n30,dog\n")
    result = pipeline.run_training(name="pets", data=context.store.get_url(key), label="typo")
    assert result.is_input_error
    discard_empty_project(context, result)
    assert context.store.read(key) == content


@local_storage_only
def test_stopped_first_run_keeps_its_record(pipeline, context):
    discard_empty_project(context, finish_run(context, pipeline.plan_run()))
    assert list_all_projects(context) == ["shapes"]


@local_storage_only
def test_run_refused_after_decoding_images_is_discarded(pipeline, context):
    write_shapes(pipeline.directory / "discs", ["disc"], per_class=20, size=16)
    discard_empty_project(context, pipeline.run_training(data=str(pipeline.directory / "discs")))
    assert list_all_projects(context) == []
