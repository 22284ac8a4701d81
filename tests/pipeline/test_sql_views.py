import re
import uuid
from pathlib import Path

import pytest
from sqlalchemy.exc import ProgrammingError

from trainshed.database.reader_role import grant_views

SQL_DOCS = (Path(__file__).parents[2] / "docs/sql.md").read_text()


@pytest.mark.parametrize("context", ["s3 and postgres"], indirect=True)
def test_reader_role_can_run_only_documented_view_queries(pipeline, context, tmp_path):
    pipeline.run_training()
    pipeline.run_prediction(pipeline.data, tmp_path / "out.csv")
    role = f"Reader; {uuid.uuid4().hex}"
    for _ in range(2):
        grant_views(context.database, role)

    def query_as_reader(query):
        with context.database.transaction() as connection:
            connection.exec_driver_sql(f'SET LOCAL ROLE "{role}"')
            return connection.exec_driver_sql(query.replace("'pets'", "'shapes'")).all()

    results = [
        query_as_reader(query) for query in re.findall(r"```sql\n(.*?)```", SQL_DOCS, re.DOTALL)
    ]
    assert [len(rows) for rows in results] == [1, 1, 1, 2, 1, 1]
    [(_, gpu_hours, cpu_hours)] = results[4]
    assert gpu_hours == 0 < cpu_hours
    for query in ("SELECT * FROM runs", "DELETE FROM champions"):
        with pytest.raises(ProgrammingError, match="permission denied"):
            query_as_reader(query)
