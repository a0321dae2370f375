"""`assert_close`: the comparison of a check, for values that are at hand."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from checkmodel.checking.stored_pairs import compare_values, pair
from checkmodel.report import terminal
from checkmodel.tensors import datasets, frameworks
from checkmodel.tensors.tensor import Tensor, Values, to_value
from checkmodel.tolerance.rules import Rules
from checkmodel.values import options
from checkmodel.values.case import Case, PerOutput


def assert_close(actual: Any, expected: Any, rtol: Any = None, atol: Any = None, **settings: Any) -> None:
    """Raise an AssertionError with a report unless `actual` agrees with `expected`, as two outputs must.

    Both are arrays, lists of arrays, or dicts of them by name. `rtol` and `atol` default to 1e-3 and 1e-7.
    `require`, `int_atol`, `unordered` and `verify_with_softmax` are as in `check`.
    """
    __tracebackhide__ = True
    if unknown := settings.keys() - {"require", "int_atol", "unordered", "verify_with_softmax"}:
        raise TypeError(f"assert_close() has no argument {min(unknown)!r}")
    case = Case(**options.read_all({"rtol": rtol, "atol": atol, **settings}))
    rules = replace(
        Rules.without_model(case), rtol=case.rtol.over(PerOutput(1e-3)), atol=case.atol.over(PerOutput(1e-7))
    )
    result = compare_values(*_paired(_as_array(expected), _as_array(actual)), rules)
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
