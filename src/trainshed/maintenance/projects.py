"""Discovery of the projects that the store or the database has."""

import re

from trainshed.common.errors import InputError
from trainshed.config.base import NAME_PATTERN
from trainshed.database.context import StorageContext
from trainshed.registry.journal import check_consistency
from trainshed.results.overview import list_project_names


def list_all_projects(context: StorageContext, project: str | None = None) -> list[str]:
    """Return every project's name, or only `project`; raise `InputError` if it is in neither."""
    names = {
        name
        for name in context.store.list_directories("projects")
        if re.fullmatch(NAME_PATTERN, name)
    }.union(list_project_names(context.database))
    if project is not None and project not in names:
        raise InputError(
            f"There is no project {project!r} in the database or in {context.store.get_url()}. "
            + (
                f"The projects are {', '.join(sorted(names))}."
                if names
                else "No project has run yet."
            )
        )
    return [project] if project else sorted(names)


def check_all_projects(context: StorageContext) -> None:
    """Raise one `InputError` for all the projects that fail `check_consistency`."""
    errors = []
    for project in list_all_projects(context):
        try:
            check_consistency(context, project)
        except InputError as error:
            errors.append(str(error))
    if errors:
        raise InputError("\n".join(errors))
