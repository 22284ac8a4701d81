"""The GPU targets, beside a plain PyTorch fine-tune of the same backbone on the same examples.

python -m benchmarks.gpu DATA... [--pytorch PYTHON] [--row NAME]... [--seeds COUNT]

The DATA directories hold cifar10.npz and trashnet/. PYTHON is that of an environment with torch,
torchvision and transformers. Each run is a new process that goes from the source files to a saved
model and its test accuracy. A row's first seed starts with an empty compilation cache, and later
seeds reuse only that cache. Pretrained weights come from TRAINSHED_STORE or Hugging Face.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path
from statistics import mean
from typing import Any

from benchmarks.recipes import PEERS, TRIAL_EXAMPLES, run_measured
from trainshed.common.environment import Environment
from trainshed.config.data import DataSettings
from trainshed.modalities.snapshotting import take_snapshot
from trainshed.recipes import weights
from trainshed.recipes.backbones import DEFAULT_GPU_BACKBONE, get_backbone
from trainshed.recipes.candidate import Candidate
from trainshed.recipes.resolution import resolve_settings
from trainshed.storage import open_store

PROJECT = "benchmark"
ROWS = {
    "cifar": ("cifar10.npz", {"recipe": "augmented", "effort": "standard"}),
    "cifar-best": ("cifar10.npz", {"recipe": "augmented", "effort": "best"}),
    "trashnet": ("trashnet", {"recipe": "finetune", "effort": "standard"}),
}
TRIAL_OPTIONS = {"effort": "quick", "epochs": 2}
COLUMNS = ("Row", "Run", "Test accuracy", "Seconds", "Fitting", "First epoch", "Utilisation")


def measure_candidate(
    store_path: str, source: str, options: dict, gpu_count: int
) -> dict[str, Any]:
    """Runs in a child process, so that the import of Keras is timed too."""
    from trainshed_jobs.gpu_check.utilisation import sample_utilisation
    from trainshed_jobs.training.candidate import train_candidate

    store = open_store(store_path)
    snapshot = take_snapshot(store, PROJECT, DataSettings(data=source))
    candidate = Candidate(**options)
    settings = resolve_settings(
        candidate, snapshot, metric="accuracy", min_recall={}, gpus=gpu_count
    )
    epochs: list[dict] = []
    with tempfile.TemporaryDirectory() as directory, sample_utilisation() as samples:
        trained = train_candidate(
            store,
            snapshot,
            settings,
            output_directory=Path(directory),
            checkpoint_prefix=f"projects/{PROJECT}/checkpoints",
            on_epoch=lambda record: epochs.append(record | {"end_time": time.monotonic()}),
        )
    phase = settings.phases[-1]
    first, *_, last = (epoch for epoch in epochs if epoch["phase"] == phase.name)
    percentages = [
        value
        for timestamp, value in samples.items()
        if first["end_time"] < timestamp < last["end_time"]
    ]
    predicted = trained.probabilities["test"].argmax(axis=1)
    return {
        "accuracy": float((predicted == snapshot.get_examples("test").labels).mean()),
        "fitting_seconds": sum(epoch["seconds"] for epoch in epochs),
        "first_epoch_seconds": first["seconds"],
        "utilisation": mean(percentages) if percentages else None,
        "peer_job": {
            "index": str(Path(store_path, snapshot.index_key)),
            "model": settings.backbone and get_backbone(settings.backbone).repository,
            "side": settings.working_size[0],
            "epochs": phase.epochs,
            "batch_size": phase.batch_size,
        },
    }


def run_and_print(row: str, label: str, command: list[str]) -> dict[str, Any]:
    output, (seconds, *_) = run_measured(command)
    result: dict[str, Any] = json.loads(output.splitlines()[-1])
    cells = [row, label, f"{result['accuracy']:.2%}", f"{seconds:.1f}"]
    for key in ("fitting_seconds", "first_epoch_seconds", "utilisation"):
        cells.append("" if result.get(key) is None else f"{result[key]:.1f}")
    print(f"| {' | '.join(cells)} |", flush=True)
    return result


def measure_row(row: str, source: Path, store_path: str, arguments: argparse.Namespace) -> None:
    store, options = (
        open_store(store_path),
        ROWS[row][1] | (TRIAL_OPTIONS if arguments.trial else {}),
    )
    if options["recipe"] == "finetune" and not arguments.trial:
        configured_store = open_store(Environment.from_environ().store)
        weights.copy_stored_weights(configured_store, store, DEFAULT_GPU_BACKBONE)
        weights.fetch_weights(store, DEFAULT_GPU_BACKBONE)
    for seed in range(arguments.seeds):
        for entry in list(store.list(f"projects/{PROJECT}")):
            if "/compiled/" not in entry.key:
                store.delete(entry.key)
        job = [store_path, str(source), options | {"seed": seed}, 0 if arguments.trial else 1]
        label = f"seed {seed}, {'warm' if seed else 'cold'} cache"
        command = [sys.executable, "-m", "benchmarks.gpu", "--child", json.dumps(job)]
        peer_job = run_and_print(row, label, command)["peer_job"]
    if not (arguments.pytorch and peer_job["model"]):
        return
    limit = TRIAL_EXAMPLES if arguments.trial else None
    for label, autocast in (("PyTorch, float32", False), ("PyTorch, bfloat16", True)):
        peer_job |= {"source": str(source), "seed": 0, "limit": limit, "autocast": autocast}
        command = [arguments.pytorch, str(PEERS / "with_pytorch.py"), json.dumps(peer_job)]
        run_and_print(row, label, command)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", nargs="*", type=Path)
    parser.add_argument("--pytorch", help="without it, PyTorch's rows are omitted")
    parser.add_argument("--row", action="append", choices=ROWS)
    parser.add_argument("--seeds", type=int, default=3, choices=range(1, 11), metavar="COUNT")
    parser.add_argument("--trial", action="store_true", help="two short epochs, with no GPU")
    parser.add_argument("--child", type=json.loads, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        print(json.dumps(measure_candidate(*arguments.child)))
        return
    print(f"| {' | '.join(COLUMNS)} |\n|{' --- |' * len(COLUMNS)}", flush=True)
    for row in arguments.row or ROWS:
        paths = [(directory / ROWS[row][0]).absolute() for directory in arguments.data]
        source = next(filter(Path.exists, paths), None) or sys.exit(
            f"{ROWS[row][0]} is not in DATA"
        )
        with tempfile.TemporaryDirectory() as store_path:
            measure_row(row, source, store_path, arguments)


if __name__ == "__main__":
    main()
