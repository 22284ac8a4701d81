"""Runs the textbook projects, and prints each model's accuracy beside the published one.

python examples/textbook/compare.py DATA... [--project NAME]...

The DATA directories hold mnist.npz, fashion_mnist.npz, cifar10.npz, cats_vs_dogs/ (with train,
validation and test) and tables/winequality-{red,white}.csv. A second call reuses finished models.
"""

import argparse
import json
import math
import shutil
import subprocess
import sys
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path

from trainshed.common.environment import Environment

EXAMPLE_DIRECTORY = Path(__file__).parent
# By project and candidate: the published accuracy of each target, where there is one.
PUBLISHED: dict[str, dict[str, tuple[float, ...]]] = {
    "mnist": {
        "one_layer": (0.92,),
        "two_hidden": (0.92,),
        "two_hidden_dropout": (0.97,),
        "one_conv": (0.986,),
        "one_conv_joined": (),
        "lenet5": (0.987,),
    },
    "mnist-two-targets": {"digit_and_parity": (0.976, 0.892)},
    "fashion": {"one_hidden": (0.883,), "three_convs": ()},
    "cifar": {"three_blocks": (0.669,)},
    "cats-and-dogs": {"convnet": (0.71,), "convnet_dropout": (0.82,)},
    "cats-and-dogs-vgg16": {"features": (0.90,), "finetune": (0.968,)},
    "wine-colour": {"three_hidden": (0.992,)},
    "wine-quality": {"three_hidden": (0.635,)},
}


def compare_accuracy(accuracy: float, example_count: int, published: float) -> str:
    """Close is within a point or two standard errors, whichever is larger."""
    if accuracy >= published:
        return "better"
    margin = max(0.01, 2 * math.sqrt(accuracy * (1 - accuracy) / example_count))
    return "close" if published - accuracy <= margin else "SHORT"


def prepare_work_directory(work_directory: Path, data: list[Path]) -> None:
    """The project files look for their data below `data/`, so they run from a copy that has it."""
    shutil.copytree(
        EXAMPLE_DIRECTORY, work_directory, dirs_exist_ok=True, ignore=shutil.ignore_patterns("data")
    )
    (work_directory / "data").mkdir(exist_ok=True)
    for entry in (
        entry for data_directory in data for entry in data_directory.absolute().iterdir()
    ):
        link = work_directory / "data" / entry.name
        link.unlink(missing_ok=True)
        link.symlink_to(entry)


def format_rows(project: str, candidate: dict) -> Iterator[list[str]]:
    if candidate["error"]:
        yield [project, candidate["name"], candidate["error"]]
        return
    targets = {"": candidate} | candidate.get("further_targets", {})
    for (target, scores), published in zip_longest(
        targets.items(), PUBLISHED[project][candidate["name"]]
    ):
        accuracy, example_count = scores["test"]["accuracy"], scores["test"]["examples"]
        yield [
            project,
            f"`{candidate['name']}` {target}".strip(),
            f"{candidate['parameters']:,}",
            f"{scores['validation']['accuracy']:.2%}",
            f"{accuracy:.2%}",
            f"{published:.1%}" if published else "none",
            compare_accuracy(accuracy, example_count, published) if published else "",
        ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", nargs="+", type=Path)
    parser.add_argument("--project", action="append", choices=PUBLISHED)
    options = parser.parse_args()
    work_directory = Environment.from_environ().home / "textbook"
    prepare_work_directory(work_directory, options.data)

    headers = ["Project", "Model", "Weights", "Validation", "Test", "Published", "Verdict"]
    print(f"| {' | '.join(headers)} |\n|{' --- |' * len(headers)}")
    trainshed = Path(sys.executable).with_name("trainshed")
    for project in options.project or PUBLISHED:
        command = [str(trainshed), "run", str(work_directory / f"{project}.yaml"), "--json"]
        process = subprocess.run(command, stdout=subprocess.PIPE, check=False)
        if process.returncode:
            sys.exit(process.returncode)
        for candidate in json.loads(process.stdout)["candidates"]:
            for cells in format_rows(project, candidate):
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
