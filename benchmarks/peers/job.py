"""Shared by the peer scripts. Each runs as `python SCRIPT JOB`, and prints one line of JSON.

JOB is a JSON object: `source`, `index` (a snapshot's index.csv), `seed`, `epochs`, `model`, and
`limit`, which truncates each split for a smoke test. The peers import nothing of Trainshed.
"""

import csv
import json
import random
import sys

JOB = json.loads(sys.argv[1])


def read_examples(split: str) -> list[tuple[str, str]]:
    """Return `(input, label)` for each example of `split`."""
    with open(JOB["index"], newline="", encoding="utf-8-sig") as file:  # noqa: PTH123
        rows = [(r["input"], r["label"]) for r in csv.DictReader(file) if r["split"] == split]
    random.Random(JOB["seed"]).shuffle(rows)
    return rows[: JOB["limit"]]


def print_result(is_correct: list[bool], fitting_seconds: float) -> None:
    result = {"accuracy": sum(is_correct) / len(is_correct), "examples": len(is_correct)}
    print("\n" + json.dumps(result | {"fitting_seconds": fitting_seconds}))
