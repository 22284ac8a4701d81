"""Generate DAG files that load projects from another directory.

Project directories stay outside the DAG directory, so Airflow never imports user modules.
"""

import uuid
from pathlib import Path

DAG_FILE_HEADER = '"""Generated Airflow DAG file."""\nfrom pathlib import Path\n'


def generate_project_dag_files(projects_directory: Path) -> dict[str, str]:
    """Return the equivalent of `dags/` for `projects_directory`, as source code by file name."""
    header, path = (
        "from trainshed_airflow import discovery\n",
        f"Path({str(projects_directory)!r})",
    )
    return {
        "trainshed_projects.py": f"{header}globals().update(discovery.build_dags({path}))",
        "trainshed_project_errors.py": f"{header}discovery.raise_for_broken_files({path})",
    }


def write_dag_files(dag_directory: Path, sources: dict[str, str]) -> None:
    """Write each file atomically, since another process may be parsing it."""
    dag_directory.mkdir(parents=True, exist_ok=True)
    for name, source in sources.items():
        temporary_file = dag_directory / uuid.uuid4().hex
        temporary_file.write_text(f"{DAG_FILE_HEADER}{source}\n", encoding="utf-8")
        temporary_file.replace(dag_directory / name)
