"""Measure the time and memory of a command or a DAG run. Linux only."""

import os
import pty
import re
import select
import subprocess
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import psutil
from rich.text import Text

from tests.support.airflow_api import DagRunClient


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float | None = None
    megabytes: float | None = None
    max_output_gap: float | None = None


class TerminalResult(NamedTuple):
    cost: Cost
    status: int
    lines: list[str]
    line_before_gap: str
    """The last line printed before the longest gap in the output."""


def get_peak_megabytes(pid: int) -> float:
    """Return the peak RSS, or 0 after exit. `ru_maxrss` would include the parent's peak."""
    match = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(match[1]) / 1024 if match else 0


def measure_in_terminal(command: list[str], directory: Path) -> TerminalResult:
    master_fd, slave_fd = pty.openpty()
    started = last_output_time = time.monotonic()
    process = subprocess.Popen(
        command,
        cwd=directory,
        env=os.environ | {"TERM": "xterm"},
        stdin=subprocess.DEVNULL,
        stdout=slave_fd,
        stderr=slave_fd,
    )
    os.close(slave_fd)
    output, megabytes, output_gaps = bytearray(), 0.0, []
    with suppress(OSError):  # raised when the command closes the terminal
        while True:
            megabytes = max(megabytes, get_peak_megabytes(process.pid))
            if select.select([master_fd], [], [], 0.02)[0]:
                output_gaps.append((time.monotonic() - last_output_time, len(output)))
                output += os.read(master_fd, 2**16)
                last_output_time = time.monotonic()
    os.close(master_fd)
    _, status, usage = os.wait4(process.pid, 0)
    max_output_gap, offset = max(output_gaps)
    cost = Cost(
        time.monotonic() - started, usage.ru_utime + usage.ru_stime, megabytes, max_output_gap
    )
    return TerminalResult(
        cost, status, _decode_lines(output), ["", *_decode_lines(output[:offset])][-1]
    )


def _decode_lines(output: bytearray) -> list[str]:
    rows = output.decode(errors="replace").splitlines()
    return list(filter(None, (Text.from_ansi(row).plain.strip() for row in rows)))


def measure_dag_run(run: DagRunClient) -> Cost:
    """Return the time from trigger to end, the jobs' total CPU seconds and their maximum RSS.

    Pod processes are visible on the host. Processes are sampled at 4 Hz.
    """
    jobs: dict[str, tuple[float, float]] = {}
    while not (details := run.airflow.get(run.path))["end_date"]:
        for _ in range(8):
            for process in psutil.process_iter():
                with suppress(psutil.Error, OSError):
                    if "trainshed_jobs" in (command := " ".join(process.cmdline())):
                        job_usage = sum(process.cpu_times()[:2]), get_peak_megabytes(process.pid)
                        jobs[command] = max(job_usage, jobs.get(command, job_usage))
            time.sleep(0.25)
    queued, ended = (datetime.fromisoformat(details[key]) for key in ("queued_at", "end_date"))
    run_id = run.get_task_states()["plan"] == "success" and run.get_trainshed_run_id()
    run_usages = [job_usage for command, job_usage in jobs.items() if run_id in command]
    cpu_seconds, megabytes = zip((0, 0), *run_usages, strict=True)
    return Cost((ended - queued).total_seconds(), sum(cpu_seconds), max(megabytes))
