"""A data set goes through both sides in batches, so that neither memory nor scratch space grows with it."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from checkmodel.checking.comparing import run_and_compare
from checkmodel.checking.loop import Ran
from checkmodel.checking.plan.plan import Plan
from checkmodel.checking.yardstick.noisy_runs import byte_count
from checkmodel.execution.runner import Outcome, Runner
from checkmodel.inputs.samples import SampleSet
from checkmodel.system.cleanup import scratch_folder
from checkmodel.tensors import wire
from checkmodel.tensors.tensor import Values
from checkmodel.tolerance.totals import Totals
from checkmodel.values.ports import Signature

# Each batch loads the builds again, so it should be large. Its inputs and outputs wait on the disk.
_BATCH_BYTES, _BATCH_SAMPLES = 2**28, 1000
_LIKELY_LENGTH = 256


def with_samples(plan: Plan, indices: Sequence[int], folder: Path, output_bytes: int = 0) -> Plan:
    """A plan whose input sets are these samples, or as many of the first of them as make a batch."""
    samples = plan.feed.samples
    assert samples

    def affordable() -> Iterator[Values]:
        room = _BATCH_BYTES
        for index in indices[:_BATCH_SAMPLES]:
            yield (values := samples.read(index))
            if (room := room - byte_count(values) - output_bytes) <= 0:
                return

    # In one file, since every sample's own would stay open.
    wire.write(manifest := folder / "samples.json", affordable())
    sets = wire.read(manifest)
    names = [samples.names[index] for index in indices[: len(sets)]]
    return replace(plan, feed=replace(plan.feed, sets=sets, given=len(sets), names=names), allowances=())


def stream(plan: Plan, samples: SampleSet, runner: Runner, totals: Totals, pictures: bool) -> Ran:
    """What was run, without its outputs. It stops at a sample on which a side fails."""
    _require_readable(samples, runner)
    done, output_bytes, so_far = 0, _likely_bytes(plan.signature), None
    while so_far is None or (done < len(samples) and not (so_far.reference.failure or so_far.test.failure)):
        with scratch_folder() as folder:
            batch = with_samples(plan, range(done, len(samples)), folder, output_bytes)
            ran = run_and_compare(batch, _counting(runner, plan, done, len(samples)), totals, pictures, done)
            totals.require_applied()
            output_bytes = max(map(byte_count, ran.reference.outputs), default=0)
        earlier = so_far or Ran(plan, Outcome(cached=True), Outcome(cached=True))
        so_far = Ran(
            plan,
            _joined(earlier.reference, ran.reference, samples, done),
            _joined(earlier.test, ran.test, samples, done),
            replace(ran.measurement, allowances=[]),
            ran.no_diagnosis,
            # One of each kind: they name the trials of their own batch.
            list({notice.code: notice for notice in (*ran.warnings, *earlier.warnings)}.values()),
        )
        done += len(batch.feed.sets)
    return so_far


def _require_readable(samples: SampleSet, runner: Runner) -> None:
    """By their headers, so that a bad sample does not end the check after an hour."""
    for index in range(len(samples)):
        runner.progress("data set", f"reading sample {index + 1:,} of {len(samples):,}")
        samples.read(index)
    runner.progress("data set", "")


def _likely_bytes(signature: Signature) -> int:
    """Of one sample's outputs, before any has been seen."""
    shapes = (port.dims if port.dims is not None else (None,) * 3 for port in signature.outputs)
    return sum(
        4
        * math.prod(size if isinstance(size, int) else _LIKELY_LENGTH if axis else 1 for axis, size in enumerate(dims))
        for dims in shapes
    )


def _counting(runner: Runner, plan: Plan, done: int, total: int) -> Runner:
    runs: Counter[str] = Counter()
    runs_of_each = plan.case.warmup + (plan.case.n_iteration or 1)

    def progress(task: str, step: str) -> None:
        if step == "run":
            step = f"sample {min(done + runs[task] // runs_of_each + 1, total):,} of {total:,}"
            runs[task] += 1
        elif step:
            step = f"{step}, after {done:,} of {total:,} samples"
        runner.progress(task, step)

    return runner.reporting_to(progress)


def _joined(earlier: Outcome, later: Outcome, samples: SampleSet, first_trial: int) -> Outcome:
    failure = later.failure
    if failure and failure.trial is not None:
        failure = replace(failure, trial=first_trial + failure.trial, sample=samples.names[first_trial + failure.trial])
    placed = filter(None, (earlier.accelerator, later.accelerator))
    return replace(
        later,
        outputs=[],
        later=[],
        failure=failure,
        accelerator=max(placed, key=lambda accelerator: len(accelerator.nodes_on), default=None),
        warnings=list(dict.fromkeys([*earlier.warnings, *later.warnings])),
        cached=earlier.cached and later.cached,
        seconds=earlier.seconds + later.seconds,
        timing=earlier.timing or later.timing,
    )
