"""Runs checkmodel and a peer in turn on the same work, and prints median ratios of time and peak memory.

`faults` counts instead how many planted faults each catches, and `false-alarms` how many sound builds checkmodel fails.
`tolerances` lists the measured tolerances beside the real errors.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import faults
import sound_checks
from workloads import WORKLOADS, Commands, Missing, Work

_SAMPLE_SECONDS = 0.005
_COUNTS = {"faults": faults.report, "false-alarms": sound_checks.false_alarms, "tolerances": sound_checks.tolerances}


def tree_memory(pid: int) -> int:
    """The resident bytes of a process and all its descendants."""
    total = 0
    with contextlib.suppress(OSError, IndexError):
        total += int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            total += sum(tree_memory(int(child)) for child in children.read_text().split())
    return total


def measure(commands: Commands, expected: int, sample_memory: bool) -> tuple[float, int]:
    """Seconds and peak bytes. Sampling disturbs the clock, so a run gives one or the other."""
    started, peak = time.perf_counter(), 0
    for command in commands:
        with tempfile.TemporaryFile() as log, subprocess.Popen(map(str, command), stdout=log, stderr=log) as process:
            while sample_memory and process.poll() is None:
                peak = max(peak, tree_memory(process.pid))
                time.sleep(_SAMPLE_SECONDS)
            if process.wait() != expected:
                log.seek(0)
                sys.exit(f"{command} exited with {process.returncode}:\n{log.read().decode(errors='replace')[-2000:]}")
    return time.perf_counter() - started, peak


def report(work: Work, repeats: int) -> bool:
    def both(sample_memory: bool) -> list[tuple[float, int]]:
        work.prepare()
        return [
            measure(work.ours, work.exit_code, sample_memory),
            measure(work.peer, work.peer_exit_code, sample_memory),
        ]

    (_, our_peak), (_, peer_peak) = both(sample_memory=True)  # which also warms the file cache
    times = [(ours / work.items, peer) for (ours, _), (peer, _) in (both(False) for _ in range(repeats))]
    ratio = statistics.median(ours / peer for ours, peer in times)
    ours, peer = (statistics.median(side) for side in zip(*times, strict=True))
    met = ratio <= work.target and our_peak <= min(work.most_bytes, work.most_memory * max(peer_peak, 1))
    memory = f"{our_peak / 1e6:,.0f} MB, {our_peak / max(peer_peak, 1):.2f}"
    cells = [
        work.title,
        work.against,
        f"{ours:.3g} s",
        f"{peer:.3g} s",
        f"{ratio:.3g}",
        f"{work.target:g}{' MISSED' * (not met)}",
        memory,
    ]
    print("| " + " | ".join(cells) + " |", flush=True)
    return met


def main() -> int:
    parser = argparse.ArgumentParser("scripts/benchmark", description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"of {', '.join([*WORKLOADS, *_COUNTS])} (default all)"
    )
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--models", type=Path, default=Path("models"), help="where trained models are kept")
    given = parser.parse_args()
    if unknown := set(given.names) - {*WORKLOADS, *_COUNTS}:
        parser.error(f"there is no workload {min(unknown)}")
    models, met = given.models.absolute(), True
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    names = [name for name in (*WORKLOADS, *_COUNTS) if name in given.names or not given.names]
    if any(name in WORKLOADS for name in names):
        print("| Work | Against | checkmodel | Peer | Ratio | At most | Peak memory, ratio |\n" + "|---" * 7 + "|")
    for name in names:
        folder = tempfile.mkdtemp(prefix="checkmodel-benchmark-")
        os.chdir(folder)
        os.environ["CHECKMODEL_CACHE_DIR"] = f"{folder}/cache"
        try:
            if name in _COUNTS:
                met &= _COUNTS[name](models)
            else:
                for work in WORKLOADS[name](models):
                    met &= report(work, given.repeats)
        except Missing as missing:
            print(f"| {name} | not run: {missing} |" + " |" * 5)
        finally:
            shutil.rmtree(folder)
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
