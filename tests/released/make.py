"""Create a release's fixture archive. Run it with that release installed:

    python -m tests.released.make tests/released/0.3.0.tar.xz

The working directory is fixed because the database stores absolute data paths.
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

from tests.images import write_shapes

WORKING_DIRECTORY = Path("/tmp/trainshed-released")
PROJECT = """\
name: shapes
data: photos
effort: quick
candidates: [{recipe: scratch}]
"""
# The CLI, with a network small enough to commit to the repository.
PROGRAM = """
from trainshed.recipes.catalog import from_scratch
from trainshed_cli.main import main
from_scratch.WIDTHS = [(8, 8, 8, 8)] * 3
main()
"""


def write_inputs(directory):
    write_shapes(directory / "photos", per_class=50, size=8)
    write_shapes(directory / "new", per_class=3, size=20, seed=9)
    (directory / "shapes.yaml").write_text(PROJECT)
    sizes = [n * 37 % 300 for n in range(300)]  # consecutive integers would be an identifier
    rows = [f"{n / 8},{'ab'[n % 2]},{'low' if n < 150 else 'high'}\n" for n in sizes]
    (directory / "rows.csv").write_text("".join(["size,kind,band\n", *rows]))


def run_trainshed(*arguments):
    command = [sys.executable, "-c", PROGRAM, *arguments]
    variables = os.environ | {"LOGNAME": "someone"}
    return subprocess.check_output(command, cwd=WORKING_DIRECTORY, env=variables, text=True)


def strip_owner(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


if __name__ == "__main__":
    WORKING_DIRECTORY.mkdir()
    write_inputs(WORKING_DIRECTORY)
    outputs = {"run": json.loads(run_trainshed("run", "shapes.yaml", "--json"))}
    run_trainshed("predict", "shapes", "new", "-o", "labels.csv")
    table_arguments = ("--data=rows.csv", "--label=band", "--name=rows", "--effort=quick", "--json")
    outputs["table"] = json.loads(run_trainshed("run", *table_arguments))
    run_trainshed("promote", "rows", "1")  # `size` alone gives the label, so it is pending
    run_trainshed("predict", "rows", "rows.csv", "-o", "bands.csv")
    run_trainshed("gc", "--yes")
    outputs["status"] = json.loads(run_trainshed("status", "shapes", "--json"))
    outputs["lines"] = run_trainshed("status", "shapes")
    (WORKING_DIRECTORY / "answers.json").write_text(json.dumps(outputs))
    with tarfile.open(sys.argv[1], "w:xz") as archive:
        archive.add(WORKING_DIRECTORY, ".", filter=strip_owner)
    shutil.rmtree(WORKING_DIRECTORY)
