"""Read-only views of the database: run requests, run results and project overviews."""
