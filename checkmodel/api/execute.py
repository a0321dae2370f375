"""A check, then its diagnosis: for Python callers, the command and suites alike."""

from __future__ import annotations

import shlex
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from checkmodel.backends.choice import AUTO
from checkmodel.checking import case_files
from checkmodel.checking.bisecting import bisect_verdict
from checkmodel.checking.checker import Checked, Checker, check_case
from checkmodel.execution.runner import Runner
from checkmodel.report import json_file
from checkmodel.report.writing import reports_of
from checkmodel.system.cleanup import scratch_place
from checkmodel.system.outputs import Output, require_writable
from checkmodel.tensors import saved
from checkmodel.values import options, stamps
from checkmodel.values.case import DEFAULT_REPRODUCER_FOLDER, Case, label_of
from checkmodel.values.errors import UsageError
from checkmodel.values.results import Doubt, Result
from checkmodel.values.terms import Status

_DIAGNOSED: tuple[Status, ...] = ("mismatch", "test-failed", "reference-failed")


def execute(
    case: Case,
    runner: Runner,
    pictures: bool = False,
    inspect: Callable[[Checked], None] | None = None,
    save_in: Path | None = None,
    checker: Checker | None = None,
    is_public: bool = False,
) -> Result:
    """Check and diagnose. Bad input raises UsageError or OSError.

    `save_in` is the default of --save-ref, and `checker` has the case's builds if they are loaded already.
    `is_public` says that checkmodel drew the model and its inputs.
    """
    started, stamp = time.monotonic(), stamps.now()
    require_writable(outputs_of(case), case.paths_read)
    sought = _sought(case) if case.bisect_for else None
    with scratch_place() as scratch:
        saving = replace(case, save_ref=case.save_ref or save_in)
        pictures = pictures or bool(case.html or case.json)
        if checker:
            checked = checker.check(saving, scratch, pictures)
        else:
            checked = check_case(saving, runner, scratch, pictures, audits=not is_public)
        if inspect:
            inspect(checked)
        result = replace(checked.result, command=_command(case, checked.result))
        if (case.diagnose or case.reproducer) and result.status in _DIAGNOSED:
            from checkmodel.api.surroundings import with_neighbourhoods
            from checkmodel.diagnose.run import diagnose

            scratch.mkdir(exist_ok=True)
            diagnosis = diagnose(checked, scratch, is_public)
            if checked.plan:
                diagnosis = with_neighbourhoods(diagnosis, checked.plan, result.status == "reference-failed")
            result = replace(result, diagnosis=diagnosis)
    bisect = None if sought is None else bisect_verdict(result, sought)
    return stamps.stamped(replace(result, bisect=bisect, seconds=round(time.monotonic() - started, 3)), stamp)


def outputs_of(case: Case) -> list[Output]:
    """What it asks to have written. A default folder that is in the way costs a warning, and not the verdict."""
    outputs = reports_of(case).outputs
    if case.save_ref and not case.skip_ref and case.save_ref.resolve() not in case_files.data_folders(case):
        outputs += saved.outputs_in(case.save_ref)
    if case.reproducer and case.reproducer != DEFAULT_REPRODUCER_FOLDER:
        outputs.append(Output("--reproducer", case.reproducer))
    return outputs


def _sought(case: Case) -> Result:
    """The failure of --bisect-for. In a suite's results, it is the one of this model."""
    assert case.bisect_for
    results = (record.result for record in json_file.read_summary(case.bisect_for)[0])
    failed = [result for result in results if result.status not in ("pass", "error", "skipped")]
    if len(failed) > 1:
        failed = [result for result in failed if result.model == label_of(case.model)] or failed
    if len(failed) != 1:
        raise UsageError(f"--bisect-for {case.bisect_for} must hold one failed check, and it holds {len(failed)}")
    return failed[0]


def _command(case: Case, result: Result) -> str | None:
    is_autos_doubt = any(isinstance(own, Doubt) and own.code == "backend-assumed" for own in result.warnings)
    if case.backend in (None, AUTO) and case.test_backend in (None, AUTO) and result.test and not is_autos_doubt:
        case = replace(case, test_backend=None, backend=result.test.backend)
        if (
            result.reference
            and not result.reference.source
            and result.reference.backend not in (case.backend, "golden")
        ):
            case = replace(case, ref_backend=result.reference.backend)
    arguments = options.to_arguments(
        replace(case, diagnose=False, reproducer=None, budget=Case.budget, bisect_for=None)
    )
    return None if arguments is None else shlex.join(["checkmodel", *arguments])
