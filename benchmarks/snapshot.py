"""Measure snapshot times as ratios within one run. Each time is that of a whole process.

    python -m benchmarks.snapshot DIRECTORY [keras] [minio] [growth] [scale]

DIRECTORY holds train, validation and test subdirectories, such as the cats and dogs.
"""

import argparse
import io
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from tests.support.servers import Minio
from trainshed.common.concurrency import get_cpu_count, map_in_threads
from trainshed.storage import open_store

SNAPSHOT = """
import sys
from trainshed.modalities.snapshotting import take_snapshot
from trainshed.config.data import DataSettings
from trainshed.storage import open_store
snapshot = take_snapshot(open_store(sys.argv[1]), "bench", DataSettings(data=sys.argv[2]))
"""
KERAS_PASS = """
import pathlib, sys, keras
for split in pathlib.Path(sys.argv[1]).iterdir():
    for batch in keras.utils.image_dataset_from_directory(split, image_size=(224, 224)):
        pass
"""
STREAM = f"""{SNAPSHOT}
import numpy as np
pixels = snapshot.get_pixels("train")
for rows in np.array_split(np.random.permutation(len(pixels)), len(pixels) // 64):
    pixels[rows]
"""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


def upload_directory(directory: Path, location: str) -> None:
    store, files = open_store(location), filter(Path.is_file, directory.rglob("*"))
    list(
        map_in_threads(
            lambda f: store.write(str(f.relative_to(directory)), f.read_bytes()), files, 8
        )
    )


def measure_program(name, program, *arguments):
    with tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        command = [sys.executable, "-c", program, *map(str, arguments)]
        process = subprocess.Popen(command, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            log.seek(0)
            sys.exit(log.read().decode())
    cost = Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000)
    print("{:42} {:7.2f} s {:7.2f} CPU s {:6.0f} MB".format(name, *cost), flush=True)
    return cost


def print_ratio(name, cost, baseline, target=""):
    print(f"  {name}: {cost.seconds / baseline.seconds:.2f}× {target}", flush=True)


def benchmark_keras(data, work_directory, disk_cost):
    measure_program("Keras, to warm the file cache", KERAS_PASS, data)
    print_ratio(
        "snapshot / Keras",
        disk_cost,
        measure_program("one Keras pass", KERAS_PASS, data),
        "(at most 0.5)",
    )


def benchmark_minio(data, work_directory, disk_cost):
    with Minio() as minio:
        os.environ.update(minio.variables, AWS_EC2_METADATA_DISABLED="true")
        bucket = f"s3://{minio.create_bucket()}"
        source = open_store(f"{bucket}/images")
        upload_directory(data, source.get_url())
        cost = measure_program(
            "first snapshot, images in MinIO", SNAPSHOT, work_directory / "a", source.get_url()
        )
        print_ratio("MinIO / disk", cost, disk_cost, "(at most 2)")
        cost = measure_program(
            "the same, the store in MinIO too", SNAPSHOT, f"{bucket}/b", source.get_url()
        )
        print_ratio("MinIO / disk", cost, disk_cost)
        measure_program("unchanged, both in MinIO", SNAPSHOT, f"{bucket}/b", source.get_url())


def benchmark_growth(data, work_directory, disk_cost):
    files = sorted(file for file in data.rglob("*") if file.is_file())

    def copy_files(files):
        for file in files:
            target = work_directory / "images" / file.relative_to(data)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target)

    arguments = (SNAPSHOT, work_directory / "store", work_directory / "images")
    copy_files(set(files) - set(files[::11]))
    measure_program("ten elevenths of the images", *arguments)
    copy_files(files[::11])
    print_ratio("growth / first", measure_program("10% more", *arguments), disk_cost)
    print_ratio("unchanged / first", measure_program("unchanged", *arguments), disk_cost)


def benchmark_scale(data, work_directory, disk_cost):
    """Use generated JPEGs of 96 px in ten classes: 2.8 GB of pixels at 100,000."""

    def write_image(index):
        colours = np.random.default_rng(index).integers(0, 256, (8, 8, 3), np.uint8)
        content = io.BytesIO()
        Image.fromarray(colours).resize((96, 96), Image.Resampling.BILINEAR).save(content, "JPEG")
        (work_directory / "images" / str(index % 10) / f"{index}.jpg").write_bytes(
            content.getvalue()
        )

    for label in range(10):
        (work_directory / "images" / str(label)).mkdir(parents=True)
    costs = []
    for start, count in ((0, 10_000), (10_000, 100_000)):
        for index in range(start, count):
            write_image(index)
        arguments = (work_directory / str(count), work_directory / "images")
        costs.append(measure_program(f"first snapshot of {count:,}", SNAPSHOT, *arguments))
    print_ratio("100,000 / 10,000", costs[1], costs[0], "(at most 12, and under 2,000 MB)")
    measure_program("unchanged, 100,000", SNAPSHOT, *arguments)
    measure_program("the same, and an epoch's reading (1.9 GB)", STREAM, *arguments)


BENCHMARKS = {
    "keras": benchmark_keras,
    "minio": benchmark_minio,
    "growth": benchmark_growth,
    "scale": benchmark_scale,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("parts", nargs="*", metavar="|".join(BENCHMARKS), default=list(BENCHMARKS))
    options = parser.parse_args()
    print(f"{get_cpu_count()} cores")
    with tempfile.TemporaryDirectory() as work_directory:
        measure_program(
            "first snapshot, to warm the file cache",
            SNAPSHOT,
            f"{work_directory}/a",
            options.directory,
        )
        disk_cost = measure_program(
            "first snapshot from disk", SNAPSHOT, f"{work_directory}/b", options.directory
        )
    for part in options.parts:
        with tempfile.TemporaryDirectory() as work_directory:
            BENCHMARKS[part](options.directory, Path(work_directory), disk_cost)


if __name__ == "__main__":
    main()
