"""A pod's entry point: `python -m trainshed_jobs STEP RUN_ID [PART]`."""

import argparse
import sys

from trainshed.pipeline.graph import STEPS
from trainshed_jobs.runtime.job import execute_job


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m trainshed_jobs")
    parser.add_argument("step", choices=STEPS.names)
    parser.add_argument("run_id")
    parser.add_argument("part", nargs="?", default="")
    arguments = parser.parse_args()
    return execute_job(arguments.step, arguments.run_id, arguments.part)


if __name__ == "__main__":
    sys.exit(main())
