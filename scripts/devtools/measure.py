"""Timing calls and whole processes."""

import contextlib
import io
import os
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple

import psutil

PRODUCT = (sys.executable, "-m", "cocoeval_bridge")


class Cost(NamedTuple):
    seconds: float
    megabytes: float = 0

    def __str__(self):
        return f"{self.seconds:.3g} s" + (f", {self.megabytes:,.0f} MB" if self.megabytes else "")


def best_of(repeats, **calls):
    """The least time of each call. They take turns, so that a noisy moment touches all alike."""
    times = {name: [] for name in calls}
    for _ in range(repeats):
        for name, call in calls.items():
            with contextlib.redirect_stdout(io.StringIO()):
                start = time.perf_counter()
                call()
                times[name].append(time.perf_counter() - start)
    return {name: min(each) for name, each in times.items()}


def process(*command, cache=None, repeats=1, memory=False, status=0):
    """A process's least time, and its peak PSS summed over its children. The cache is empty unless one is given."""
    costs = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as empty, tempfile.TemporaryFile() as errors:
            environment = os.environ | {"COCOEVAL_BRIDGE_CACHE": str(cache or empty)}
            start, peak = time.perf_counter(), 0
            running = subprocess.Popen(
                list(map(str, command)), stdout=subprocess.DEVNULL, stderr=errors, env=environment, cwd=empty
            )
            while memory and running.poll() is None:
                with contextlib.suppress(psutil.Error):
                    family = [parent := psutil.Process(running.pid), *parent.children(recursive=True)]
                    peak = max(peak, sum(each.memory_full_info().pss for each in family))
                with contextlib.suppress(subprocess.TimeoutExpired):
                    running.wait(min(1.0, 0.02 + (time.perf_counter() - start) / 20))  # reading PSS takes a core's time
            running.wait()
            costs.append(Cost(time.perf_counter() - start, peak / 1e6))
            errors.seek(0)
            assert running.returncode == status, errors.read().decode()
    return min(costs)


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(title, *columns):
    print(f"\n{title}\n")
    row(*columns)
    row(*["---"] * len(columns))
