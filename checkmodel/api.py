"""A check, then its diagnosis, then its reports: for Python callers, the command and suites alike."""

from __future__ import annotations

import contextlib
import shlex
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from checkmodel.backends.choice import AUTO
from checkmodel.checking.bisecting import bisect_verdict
from checkmodel.checking.check import Evidence, run_check
from checkmodel.checking.stored_pair import compare_values, pair
from checkmodel.compare.outputs import Rules
from checkmodel.execution.processes import Processes
from checkmodel.execution.runner import Runner
from checkmodel.report import json_file, terminal
from checkmodel.report.writing import error_result, withdraw_reports, write_error_reports, write_reports
from checkmodel.system.cleanup import scratch_place
from checkmodel.tensors import datasets, frameworks
from checkmodel.tensors.tensor import Tensor, Values, to_value
from checkmodel.values import options
from checkmodel.values.case import Case, PerOutput, label_of
from checkmodel.values.errors import UsageError, describe_os_error
from checkmodel.values.results import Result
from checkmodel.values.terms import Status

_DIAGNOSED: tuple[Status, ...] = ("mismatch", "test-failed", "reference-failed")


def execute(
    case: Case,
    runner: Runner,
    pictures: bool = False,
    inspect: Callable[[Evidence], None] | None = None,
    save_in: Path | None = None,
) -> Result:
    """Check and diagnose. `save_in` is the default of --save-ref. Bad input raises UsageError or OSError."""
    started = time.monotonic()
    sought = _sought(case) if case.bisect_for else None
    with scratch_place() as scratch:
        saving = replace(case, save_ref=case.save_ref or save_in)
        evidence = run_check(saving, runner, scratch, pictures or bool(case.html or case.json))
        if inspect:
            inspect(evidence)
        result = replace(evidence.result, command=_command(case, evidence.result))
        if (case.diagnose or case.reproducer) and result.status in _DIAGNOSED:
            from checkmodel.diagnose.run import diagnose

            scratch.mkdir(exist_ok=True)
            result = replace(result, diagnosis=diagnose(evidence, runner, scratch))
    bisect = None if sought is None else bisect_verdict(result, sought)
    return replace(result, bisect=bisect, seconds=round(time.monotonic() - started, 3))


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
    if case.backend in (None, AUTO) and case.test_backend in (None, AUTO) and result.test:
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


def _converted(settings: Mapping[str, Any]) -> dict[str, Any]:
    found = [(options.find(key), key, value) for key, value in settings.items() if value is not None]
    return {option.field: option.read(value, key) for option, key, value in found}


def check(model: Any, ref: Any = None, test: Any = None, extra: Any = None, **settings: Any) -> Result:
    """Compile `model`, a path or an `onnx.ModelProto`, twice; run both; and compare their outputs.

    `ref`, `test` and `extra` are -r, -t and -a. Every other long option is a keyword, such as `atol=1e-5`
    or `shape_info="batch:4"`. `inputs` and `golden` also take dicts or lists of arrays; `inputs` a list of
    dicts, which is a data set; and `golden` a callable, such as a `torch.nn.Module`. Nothing is printed,
    and nothing is written outside the cache unless a keyword asks for it. Bad input raises UsageError.
    """
    reports = Case()
    for field in ("json", "junit", "html", "bisect_for"):
        with contextlib.suppress(UsageError):  # raised again below
            reports = replace(reports, **_converted({field: settings.get(field)}))
    withdraw_reports(reports)
    try:
        case = options.make_case(_converted({"model": model, "ref": ref, "test": test, "extra": extra, **settings}))
        if case.print_input or case.print_output:
            raise UsageError("print_input and print_output are for the command; `check` prints nothing")
        with Processes(echo=case.log_level == "debug") as processes:
            result = execute(case, Runner(processes))
        write_reports(result, case)
    except (Exception, KeyboardInterrupt) as error:
        write_error_reports(error_result(error, model), reports)
        if isinstance(error, OSError):
            raise UsageError(describe_os_error(error)) from error
        raise
    return replace(result, report=terminal.render(result))


def assert_close(actual: Any, expected: Any, rtol: Any = None, atol: Any = None, **settings: Any) -> None:
    """Raise an AssertionError with a report unless `actual` agrees with `expected`, as two outputs must.

    Both are arrays, lists of arrays, or dicts of them by name. `rtol` and `atol` default to 1e-3 and 1e-7.
    `require`, `int_atol`, `unordered` and `verify_with_softmax` are as in `check`.
    """
    __tracebackhide__ = True
    if unknown := settings.keys() - {"require", "int_atol", "unordered", "verify_with_softmax"}:
        raise TypeError(f"assert_close() has no argument {min(unknown)!r}")
    case = Case(**_converted({"rtol": rtol, "atol": atol, **settings}))
    rules = replace(
        Rules.without_model(case), rtol=case.rtol.over(PerOutput(1e-3)), atol=case.atol.over(PerOutput(1e-7))
    )
    result = compare_values([("", *_paired(_as_array(expected), _as_array(actual)))], rules)
    if not all(output.passed for output in result.outputs):
        result = replace(result, status="mismatch", message=None)
    elif result.message or not result.outputs:
        result = replace(
            result, status="inconclusive", message=result.message or "nothing was compared: there are no values"
        )
    if not result.passed:
        replace(result, report=terminal.render(replace(result, warnings=[]))).raise_for_status()


def _paired(expected: Any, actual: Any) -> tuple[Values, Values]:
    sides = [frameworks.members(side) for side in (expected, actual)]
    if not any(map(frameworks.is_nest, sides)):
        return {"value": to_value(sides[0])}, {"value": to_value(sides[1])}
    things = [list(side.values()) if isinstance(side, Mapping) else side for side in sides]
    are_flat = [not isinstance(own, (list, tuple)) or not any(map(frameworks.is_nest, own)) for own in things]
    leaves = [list(frameworks.leaves(side)) for side in sides]
    # A runtime gives a flat list for what a framework nests.
    if (
        are_flat[0] != are_flat[1]
        and isinstance(sides[are_flat.index(True)], (list, tuple))
        and len(leaves[0]) == len(leaves[1])
    ):
        sides = leaves
    return pair(datasets.from_python(sides[0]), datasets.from_python(sides[1]), ("expected", "actual"))


def _as_array(values: Any) -> Any:
    """A list of plain numbers is one array, not a list of outputs."""

    def is_plain(item: Any) -> bool:
        return all(map(is_plain, item)) if isinstance(item, (list, tuple)) else isinstance(item, (int, float, str))

    return Tensor.from_numpy(values) if isinstance(values, (list, tuple)) and values and is_plain(values) else values
