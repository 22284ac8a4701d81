"""Count how many of 100 flipped labels are among the report's top 150 suspected label errors.

Usage: python -m benchmarks.mislabels DATA/cats_vs_dogs
The directory has train, validation and test subdirectories, and two classes.
"""

import csv
import json
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path


def main(source: Path) -> None:
    with tempfile.TemporaryDirectory() as directory:
        data = shutil.copytree(source, Path(directory, "data"), copy_function=shutil.copyfile)
        first, second = sorted((data / "train").iterdir())
        flipped = set()
        for file in random.Random(0).sample(sorted(data.glob("train/*/*")), 100):
            moved = file.rename((second if file.parent == first else first) / f"x{file.name}")
            flipped.add(str(moved.relative_to(data)))
        command = [
            Path(sys.executable).with_name("trainshed"),
            "run",
            "--json",
            "--recipe=features",
        ]
        result = subprocess.check_output([*command, "--data=data", "--name=flipped"], cwd=directory)
        with Path(json.loads(result)["report"]).with_name("suspects.csv").open() as table:
            ranked = [row["input"] for row in csv.DictReader(table)]
    print(f"{len(flipped.intersection(ranked[:150]))} of 100 are in the top 150")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
