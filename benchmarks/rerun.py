"""Measure an incremental run against the first run, and the checkpoint overhead.

python -m benchmarks.rerun IMAGES [--recipe features]

IMAGES is a directory of JPEG files by class. The first run gets ten in eleven of them, the second
all. Each is a separate process, timed end to end. TRAINSHED_STORE overrides the temporary store.
"""

import argparse
import json
import shutil
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.recipes import run_measured

# `trainshed run`, but it ends by printing the seconds spent on checkpoints.
TIMED_RUN = """
import atexit, time
from trainshed_cli.main import main
from trainshed_jobs.training import checkpoints
spent, save = [], checkpoints.Checkpoints.save
def timed(*arguments):
    started = time.monotonic()
    save(*arguments)
    spent.append(time.monotonic() - started)
checkpoints.Checkpoints.save = timed
atexit.register(lambda: print(sum(spent)))
main()
"""


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("images", type=Path)
    parser.add_argument("--recipe", default="features")
    options = parser.parse_args()
    files = sorted(options.images.rglob("*.jpg"))
    new_files = files[::11]
    with tempfile.TemporaryDirectory() as home:
        command = [sys.executable, "-c", TIMED_RUN, "run", "--json", "--recipe", options.recipe]
        command += ["--name", f"rerun-{time.time_ns()}", "--data", f"{home}/images"]
        first_seconds = None
        for title, added in (("first", set(files) - set(new_files)), ("10% more", new_files)):
            for file in added:
                destination = Path(home, "images", file.relative_to(options.images))
                destination.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, destination)
            stdout, (seconds, *_) = run_measured(command, TRAINSHED_HOME=f"{home}/home")
            result, _, checkpoint_seconds = stdout.strip().rpartition("\n")
            (candidate,) = json.loads(result)["candidates"]
            fitting_seconds = sum(epoch["seconds"] for epoch in candidate["epochs"])
            first_seconds = first_seconds or seconds
            print(
                f"{title}: {seconds:.1f} s, {seconds / first_seconds:.2f} of the first; "
                f"checkpoints took {float(checkpoint_seconds) / fitting_seconds:.1%} of "
                f"{fitting_seconds:.1f} s of fitting"
            )


if __name__ == "__main__":
    main()
