"""Check that a store provides the guarantees that concurrent runs depend on."""

import uuid

from trainshed.common.errors import InputError
from trainshed.storage.base import Store


def check_conditional_writes(store: Store) -> None:
    """Write, read and delete a temporary key; raise `InputError` if `create` overwrites it."""
    key = f"doctor-{uuid.uuid4().hex}"
    store.create(key, b"first")
    store.create(key, b"second")
    content = store.read(key)
    store.delete(key)
    if content != b"first":
        raise InputError(
            f"{store.get_url()} ignores conditional writes, which stop concurrent runs from "
            "overwriting each other. Use a server that honours If-None-Match."
        )
