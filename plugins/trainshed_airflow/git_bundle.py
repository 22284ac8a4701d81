"""A DAG bundle for a git repository that holds project files and no DAG files."""

from pathlib import Path

from airflow.providers.git.bundles.git import GitDagBundle

from trainshed_airflow.common.dag_directory import generate_project_dag_files, write_dag_files


class GitProjectBundle(GitDagBundle):
    """Expose two generated DAG files that read the checkout; Airflow never parses the checkout."""

    def initialize(self) -> None:
        write_dag_files(self.path, generate_project_dag_files(super().path))
        super().initialize()

    @property
    def path(self) -> Path:
        return self.base_dir / "dags" / (self.version or "newest")
