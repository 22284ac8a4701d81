"""The object store and the database: all the state that a step reads or writes."""

from dataclasses import dataclass
from typing import Self

from trainshed.common.environment import Environment
from trainshed.database.connection import Database
from trainshed.storage import Store, open_store


@dataclass(frozen=True)
class StorageContext:
    store: Store
    database: Database

    @classmethod
    def open(cls) -> Self:
        environment = Environment.from_environ()
        records = Database(environment.database)
        records.ensure_schema(create_if_empty=environment.runner == "local")
        return cls(open_store(environment.store), records)
