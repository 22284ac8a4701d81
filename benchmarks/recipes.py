"""Compare Trainshed's recipes with the textbook scripts and fastai, on the same examples.

python -m benchmarks.recipes DATA... [--fastai PYTHON] [--row NAME]... [--keep DIRECTORY]

The DATA directories hold cats_vs_dogs/, trashnet/, mnist.npz, fashion_mnist.npz and cifar10.npz.
PYTHON is that of an environment with `pip install fastai timm`. Every run is a separate
process, timed end to end, with an empty store; only Hugging Face's download cache is warm.
The whole table takes hours, so `--keep` saves each measurement for later calls to reuse.
"""

import argparse
import hashlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from scipy.stats import binomtest

from trainshed.config.data import DataSettings
from trainshed.modalities.snapshotting import take_snapshot
from trainshed.recipes.backbones import BACKBONES
from trainshed.storage import open_store

PEERS = Path(__file__).parent / "peers"
TRIAL_EXAMPLES = 128


class Peer(NamedTuple):
    script: str
    model: str
    epochs: int
    side: int | None = None


class Row(NamedTuple):
    data: str
    recipe: str
    effort: str
    peers: tuple[Peer, ...] = ()


class Measurement(NamedTuple):
    accuracy: float
    examples: int
    fitting_seconds: float
    seconds: float
    cpu_seconds: float
    peak_megabytes: float


def get_fastai_peers(epochs: int) -> tuple[Peer, Peer]:
    """Return fastai with its usual backbone, and with Trainshed's backbone and input size."""
    side = BACKBONES["dinov2-small"].sides[1]
    return (
        Peer("with_fastai", "resnet34.tv_in1k", epochs, 224),
        Peer("with_fastai", "vit_small_patch14_dinov2.lvd142m", epochs, side),
    )


CONVNET = Peer("textbook", "convnet", 30)
LENET = Peer("textbook", "lenet5", 5)
DENSE = Peer("textbook", "dense128", 25)
THREE_BLOCK = Peer("textbook", "three-block", 5)
ROWS = {
    "pets-scratch": Row("cats_vs_dogs", "scratch", "standard", (CONVNET,)),
    "pets-augmented": Row("cats_vs_dogs", "augmented", "standard", (CONVNET,)),
    "pets-features": Row("cats_vs_dogs", "features", "standard", get_fastai_peers(1)),
    "trashnet": Row("trashnet", "finetune", "standard", get_fastai_peers(3)),
    "mnist": Row("mnist.npz", "augmented", "standard", (LENET,)),
    "fashion": Row("fashion_mnist.npz", "augmented", "standard", (DENSE,)),
    "cifar": Row("cifar10.npz", "augmented", "standard", (THREE_BLOCK,)),
    "mnist-quick": Row("mnist.npz", "augmented", "quick", (LENET,)),
    "fashion-quick": Row("fashion_mnist.npz", "augmented", "quick", (DENSE,)),
    "cifar-quick": Row("cifar10.npz", "augmented", "quick", (THREE_BLOCK,)),
    "pets-best": Row("cats_vs_dogs", "features", "best"),
    "trashnet-best": Row("trashnet", "finetune", "best"),
}


def run_measured(command: list[str], **variables: str) -> tuple[str, tuple[float, float, float]]:
    """Run `command`; return its stdout and `(seconds, cpu_seconds, peak_megabytes)`."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as log:
        started = time.monotonic()
        process = subprocess.Popen(command, stdout=output, stderr=log, env=os.environ | variables)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - started
        output.seek(0)
        log.seek(0)
        if status:
            sys.exit(f"{' '.join(command)} failed:\n{log.read()[-3000:]}")
        return output.read(), (seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


@cache
def get_index_csv(source: Path) -> str:
    """Return the snapshot's index.csv, which gives every system the same splits."""
    with tempfile.TemporaryDirectory() as directory:
        snapshot = take_snapshot(open_store(directory), "bench", DataSettings(data=str(source)))
        return Path(directory, snapshot.index_key).read_text()


def run_cached(
    directory: Path, name: str, source: Path, run: Callable[[], Measurement]
) -> Measurement:
    examples = hashlib.sha256(get_index_csv(source).encode()).hexdigest()[:8]
    file = directory / f"{name}-{examples}.json"
    if not file.exists():
        file.write_text(json.dumps(run()._asdict()))
    return Measurement(**json.loads(file.read_text()))


def run_trainshed(row: Row, source: Path, seed: int, trial: bool) -> Measurement:
    command = [str(Path(sys.executable).with_name("trainshed")), "run", "--json", "--name", "bench"]
    command += ["--data", str(source), "--recipe", row.recipe, "--seed", str(seed)]
    command += ["--effort", "quick", "--epochs", "1"] if trial else ["--effort", row.effort]
    with tempfile.TemporaryDirectory() as home:
        stdout, usage = run_measured(
            command,
            TRAINSHED_HOME=home,
            TRAINSHED_STORE=f"{home}/store",
            TRAINSHED_DB=f"sqlite:///{home}/records.db",
        )
        result = json.loads(stdout)
        if Path(result["snapshot"]["index"]).read_text() != get_index_csv(source):
            sys.exit(f"{source} changed while it was being measured")
    (candidate,) = result["candidates"]
    fitting_seconds = sum(epoch["seconds"] for epoch in candidate["epochs"])
    test = candidate["test"]
    return Measurement(test["accuracy"], test["examples"], fitting_seconds, *usage)


def run_peer(peer: Peer, python: str, source: Path, seed: int, trial: bool) -> Measurement:
    with tempfile.NamedTemporaryFile("w", suffix=".csv") as file:
        file.write(get_index_csv(source))
        file.flush()
        job = peer._asdict() | {"source": str(source), "index": file.name, "seed": seed}
        job |= {"limit": TRIAL_EXAMPLES, "epochs": 1} if trial else {"limit": None}
        stdout, usage = run_measured([python, str(PEERS / f"{peer.script}.py"), json.dumps(job)])
    result = json.loads(stdout.splitlines()[-1])
    return Measurement(result["accuracy"], result["examples"], result["fitting_seconds"], *usage)


def format_row(
    name: str, system: str, runs: list[Measurement], trainshed_runs: list[Measurement]
) -> str:
    """Format the means over the seeds, with a Wilson interval for the test set's size."""
    averages, trainshed_averages = (
        Measurement(*map(mean, zip(*group, strict=True)))
        for group in (runs, trainshed_runs or runs)
    )
    correct_count = round(averages.accuracy * averages.examples)
    low, high = binomtest(correct_count, round(averages.examples)).proportion_ci(method="wilson")
    ratios = [
        f"{a / b:.2f}" if b and trainshed_runs else ""
        for a, b in (
            (1 - trainshed_averages.accuracy, 1 - averages.accuracy),
            (trainshed_averages.seconds, averages.seconds),
            (trainshed_averages.fitting_seconds, averages.fitting_seconds),
        )
    ]
    cells = [name, system, f"{averages.accuracy:.2%} ({low:.1%}–{high:.1%})"]
    cells.append(" ".join(f"{run.accuracy:.2%}" for run in runs))
    values = (
        averages.seconds,
        averages.fitting_seconds,
        averages.cpu_seconds,
        averages.peak_megabytes,
    )
    return f"| {' | '.join([*cells, *(f'{value:.0f}' for value in values), *ratios])} |"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", nargs="+", type=Path)
    parser.add_argument("--fastai", help="without it, fastai's rows are left out")
    parser.add_argument("--row", action="append", choices=ROWS)
    parser.add_argument("--seeds", type=int, default=3, help="0 runs only the peers")
    parser.add_argument("--peer-seeds", type=int, default=3, help="0 runs no peer")
    parser.add_argument("--trial", action="store_true", help="run a short smoke test")
    parser.add_argument("--keep", type=Path, help="a cache directory for the measurements")
    options = parser.parse_args()
    temporary_directory = tempfile.TemporaryDirectory()
    directory = (
        Path(temporary_directory.name) if options.trial or not options.keep else options.keep
    )
    directory.mkdir(parents=True, exist_ok=True)
    interpreters = {"textbook": sys.executable, "with_fastai": options.fastai}

    if options.trial:
        print("Smoke test: each run has one short epoch, so the results are not comparable.")
    headers = [
        "Row",
        "System",
        "Test accuracy (95%)",
        "By seed",
        "Seconds",
        "Fitting",
        "CPU",
        "Peak MB",
    ]
    headers += ["Our errors ÷", "Our seconds ÷", "Our fitting ÷"]
    print(f"| {' | '.join(headers)} |\n|{' --- |' * len(headers)}")
    for name in options.row or ROWS:
        row = ROWS[name]
        sources = [(directory / row.data).absolute() for directory in options.data]
        source = next(filter(Path.exists, sources), None) or sys.exit(f"{row.data} is not in DATA")
        trainshed_runs = [
            run_cached(
                directory,
                f"trainshed-{name}-{seed}",
                source,
                partial(run_trainshed, row, source, seed, options.trial),
            )
            for seed in range(options.seeds)
        ]
        if trainshed_runs:
            print(format_row(name, f"`{row.recipe}`, {row.effort}", trainshed_runs, []), flush=True)
        for peer in row.peers:
            if (python := interpreters[peer.script]) and options.peer_seeds:
                peer_runs = [
                    run_cached(
                        directory,
                        f"{peer.model}-{peer.epochs}-{seed}",
                        source,
                        partial(run_peer, peer, python, source, seed, options.trial),
                    )
                    for seed in range(options.peer_seeds)
                ]
                system = f"{peer.script.removeprefix('with_')} {peer.model}, {peer.epochs} epochs"
                print(format_row(name, system, peer_runs, trainshed_runs), flush=True)


if __name__ == "__main__":
    main()
