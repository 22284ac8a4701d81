"""A tiny project of images or rows that gains a class, and so a champion, each week."""

import csv
import json
import shutil

import numpy as np

from tests.images import write_shapes
from tests.maintenance.backups import Backup
from tests.pipeline.parcels import ACCEPT_LEAKS, write_rows
from trainshed.maintenance.recovery import find_faults, repair_faults
from trainshed.pipeline.execution import run_pipeline

PREFIX = "projects/shapes/"
CLASSES = ("disc", "square", "ring", "triangle")
EXAMPLES_PER_CLASS = 50


class GrowingProject:
    def __init__(self, pipeline, modality):
        self.pipeline, self.context, self.modality = pipeline, pipeline.context, modality
        self.store = self.context.store
        self.backups = []
        for week in (1, 2):
            assert self.run_week(week).gate.decision == "promoted"
            self.backups.append(Backup(self.context))

    def plan_week(self, week, is_doubled=False, **config):
        source = self.pipeline.directory / "source"
        classes = CLASSES[: week + 1]
        if self.modality == "table":
            config |= {"label": "shape", "accept": ACCEPT_LEAKS}
            rows = generate_rows(classes, 0) + generate_rows(classes, 1) * is_doubled
            source = write_rows(source.with_suffix(".csv"), rows)
        else:
            for name in CLASSES:
                if name not in classes:
                    shutil.rmtree(source / name, ignore_errors=True)
                elif not (source / name).exists():
                    write_shapes(source, [name], per_class=EXAMPLES_PER_CLASS, size=16)
            if is_doubled:
                write_shapes(source, classes, per_class=EXAMPLES_PER_CLASS, size=16, seed=1)
        return self.pipeline.plan_run(data=str(source), **config)

    def run_week(self, week, **config):
        return run_pipeline(self.context, self.plan_week(week, **config))

    def recover(self):
        faults = list(repair_faults(self.context, "shapes"))
        assert not [fault for fault in find_faults(self.context, "shapes") if fault.repair]
        return faults

    def get_published_version(self):
        """Return the version in `champion.json`, after verifying the files that it names."""
        document = self.pipeline.read_champion_json()
        for file in document["files"].values():
            assert self.store.has_checksum(PREFIX + file["path"], file["sha256"])
        return document["version"]

    def read_json(self, key):
        return json.loads(self.store.read(PREFIX + key))

    def read_splits(self, result):
        key = result.snapshot.index.removeprefix(self.store.get_url(PREFIX).rstrip("/") + "/")
        rows = csv.DictReader(self.store.read(PREFIX + key).decode().splitlines())
        return {row["input"]: row["split"] for row in rows}


def generate_rows(classes, seed):
    rng = np.random.default_rng(seed)
    return [
        {"width": round(index % 2 + x, 5), "height": round(index // 2 + y, 5), "shape": name}
        for index, name in enumerate(classes)
        for x, y in rng.normal(0, 0.1, (EXAMPLES_PER_CLASS, 2)).tolist()
    ]
