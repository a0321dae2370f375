"""Running a request's input sets, as many as possible through one loaded build."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from checkmodel.execution.job import LocalJob, Request, tensor_shapes
from checkmodel.execution.timing import timing_of
from checkmodel.tensors import wire
from checkmodel.tensors.tensor import Values, values_digest
from checkmodel.values.errors import StageFailure
from checkmodel.values.results import Accelerator, Notice, Timing, from_plain, to_plain


class LaterRun(NamedTuple):
    """One whose outputs are not those of any earlier run of its input set."""

    trial: int
    run: int
    outputs: Values


class Results(NamedTuple):
    outputs: list[Values]  # of each set's first run
    later: list[LaterRun]
    rejected: dict[int, str]  # why a set has none
    timing: Timing | None  # None if nothing ran, because the outputs were in the cache


@dataclass(frozen=True)
class _Rejection:
    trial: int
    message: str


@dataclass(frozen=True)
class _Remembered:
    accelerator: Accelerator | None
    warnings: list[Notice]
    groups: list[list[list[int]]]  # the trial and the run of each result of each loaded build
    messages: list[str]  # each group's outputs, unless they are in files
    rejections: list[_Rejection]


def run_sets(request: Request, job: LocalJob) -> Results:
    timings: list[Timing] = []

    def compute(target: Path) -> Any:
        return to_plain(_compute(request, job, target, timings))

    if build := request.reuse_outputs and job.build_digest():
        key = ["outputs", build, values_digest(request.inputs), request.keep_going]
        folder, info = job.cached_in(request.caches.main, key, compute)
    else:
        info = compute(folder := job.place)
    remembered = from_plain(_Remembered, info)
    job.accelerator = remembered.accelerator
    job.warnings = list(dict.fromkeys(remembered.warnings + job.warnings))
    runs = [
        LaterRun(trial, run, outputs)
        for number, (group, message) in enumerate(zip(remembered.groups, remembered.messages, strict=True))
        for (trial, run), outputs in zip(group, wire.read(folder / f"outputs-{number}.json", message), strict=True)
    ]
    first = {run.trial: run.outputs for run in runs if not run.run}
    return Results(
        [first.get(trial, {}) for trial in range(len(request.inputs))],
        [run for run in runs if run.run],
        {rejection.trial: rejection.message for rejection in remembered.rejections},
        timings[0] if timings else None,
    )


def _compute(request: Request, job: LocalJob, target: Path, timings: list[Timing]) -> _Remembered:
    pending = _by_build(request)
    groups: list[list[list[int]]] = []
    messages: list[str] = []
    rejections: list[_Rejection] = []
    while pending:
        trials = pending.pop(0)
        try:
            answer = _run_build(request, job, trials, target / f"outputs-{len(groups)}.json")
            groups.append([[trials[position], run] for position, run in answer["written"]])
            messages.append(answer["message"])
            rejections += [_Rejection(trials[position], message) for position, message in answer["errors"]]
            load_seconds, seconds = answer["timing"]
            if timed := seconds[request.warmup :]:
                timings.append(timing_of(job.compile_seconds, load_seconds, timed))
        except StageFailure as error:
            if not request.keep_going or job.trial is None or error.symptom == "timeout":
                raise
            # The process is gone, and the outputs of the sets before this one with it.
            lost = [job.trial] if job.stage == "run" else trials
            rejections += [_Rejection(trial, error.message.replace(f"{job.place}/", "")) for trial in lost]
            if rest := [trial for trial in trials if trial not in lost]:
                pending.insert(0, rest)
    warnings = [notice for notice in job.warnings if notice.code != "not-saved"]
    return _Remembered(job.accelerator, warnings, groups, messages, rejections)


def _run_build(request: Request, job: LocalJob, trials: list[int], outputs: Path) -> Any:
    inputs = [request.inputs[trial] for trial in trials]
    job.trials, job.shapes = trials, tensor_shapes(inputs[0])
    program = job.compile()
    message = wire.write(manifest := job.place / "inputs.json", inputs, as_message=True)
    files = {"inputs": str(manifest), "message": message, "outputs": str(outputs)}
    answer = job.ask(program, {**files, "keep_going": request.keep_going, "runs": request.warmup + request.timed_runs})
    if answer["placement"]:
        compiled, job.accelerator = job.accelerator, Accelerator(*answer["placement"])
        if compiled and compiled.nodes_on and not job.accelerator.nodes_on:
            message = f"the compiler placed {compiled.share} on {compiled.name}, but on these inputs it got no work"
            job.warnings.append(Notice("branch-not-reached", message))
    return answer


def _by_build(request: Request) -> list[list[int]]:
    """The trials that one build can run."""
    groups = defaultdict(list)
    for trial, values in enumerate(request.inputs):
        groups[repr(tensor_shapes(values)) if request.backend.builds_for_fixed_shapes else ""].append(trial)
    return list(groups.values())
