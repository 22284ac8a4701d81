"""Backups of a store and a database, on any backend."""

from sqlalchemy import delete, insert, select

from trainshed.database.tables import metadata


class Backup:
    def __init__(self, context):
        self.store, self.database = context.store, context.database
        self.files = {entry.key: self.store.read(entry.key) for entry in self.store.list()}
        self.rows = {
            table: [row._asdict() for row in self.database.fetch_rows(select(table))]
            for table in metadata.sorted_tables
        }

    def restore(self):
        self.restore_store()
        self.restore_database()

    def restore_store(self):
        self.store.delete_directory("projects")
        for key, content in self.files.items():
            self.store.write(key, content)

    def restore_database(self):
        with self.database.transaction() as connection:
            for table in reversed(self.rows):
                connection.execute(delete(table))
            for table, rows in self.rows.items():
                if rows:
                    connection.execute(insert(table), rows)
