"""Populate the download caches in advance, since the tests may run without network access."""

import tempfile

from tests.support.servers import Minio, Postgres
from trainshed.recipes import weights
from trainshed.recipes.backbones import DEFAULT_BACKBONE
from trainshed.storage import open_store

with Minio(), Postgres(), tempfile.TemporaryDirectory() as directory:
    weights.fetch_weights(open_store(directory), DEFAULT_BACKBONE)
