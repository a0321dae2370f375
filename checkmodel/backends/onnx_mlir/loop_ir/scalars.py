"""The operations on single numbers. A float is NumPy's, of its own type. An integer is signed, so true is -1."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from checkmodel.backends.onnx_mlir.loop_ir.syntax import Operation, Unreadable
from checkmodel.backends.onnx_mlir.onnx_dialect import numpy_type

Function = Callable[..., Any]


def _quotient(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


# fmt: off
_ON_FLOATS: dict[str, Function] = {
    "addf": operator.add, "subf": operator.sub, "mulf": operator.mul, "divf": operator.truediv, "negf": operator.neg,
    "remf": np.fmod, "maxnumf": np.fmax, "minnumf": np.fmin, "maximumf": np.maximum, "minimumf": np.minimum,
    "absf": abs, "powf": np.power, "roundeven": np.rint, "erf": lambda a: type(a)(math.erf(a)),
    "isnan": lambda a: -int(np.isnan(a)), "isinf": lambda a: -int(np.isinf(a)),
    **{name: getattr(np, name) for name in (
        "ceil", "floor", "copysign", "sqrt", "exp", "exp2", "log", "log2", "sin", "cos", "tan", "tanh"
    )},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
}
_ON_SIGNED: dict[str, Function] = {
    "addi": operator.add, "subi": operator.sub, "muli": operator.mul, "divsi": _quotient, "absi": abs,
    "remsi": lambda a, b: a - b * _quotient(a, b), "floordivsi": operator.floordiv, "maxsi": max, "minsi": min,
    "ceildivsi": lambda a, b: -(-a // b), "andi": operator.and_, "ori": operator.or_, "xori": operator.xor,
    "shrsi": operator.rshift, "ipowi": lambda a, b: pow(a, b, 2**64) if b >= 0 else int(a**b),
    "extsi": int, "trunci": int, "index_cast": int,
}
_ON_UNSIGNED: dict[str, Function] = {
    "divui": operator.floordiv, "remui": operator.mod, "maxui": max, "minui": min, "shrui": operator.rshift,
    "shli": lambda a, b: a << min(b, 64), "extui": int, "index_castui": int,
}
# fmt: on


def width(kind: str) -> int:
    return 64 if kind == "index" else int(kind.lstrip("sui"))


def signed(bits: int) -> Callable[[int], int]:
    half, mask = 1 << (bits - 1), (1 << bits) - 1
    return lambda number: ((number + half) & mask) - half


def _unsigned(function: Function, kind: str) -> Function:
    mask = (1 << width(kind)) - 1
    return lambda *operands: function(*(own & mask for own in operands))


def _comparison(operation: Operation) -> Function:
    predicate = operation.text.partition(",")[0]
    if operation.name == "arith.cmpi":
        compare = getattr(operator, {name: name for name in ("eq", "ne")}.get(predicate, predicate[1:]))
        test = _unsigned(compare, operation.types[0]) if predicate[0] == "u" else compare
        return lambda a, b: -test(a, b)
    with_nan = -(predicate[0] == "u")
    test = {"ord": lambda *_: True, "uno": lambda *_: False}.get(predicate) or getattr(operator, predicate[1:])
    return lambda a, b: with_nan if a != a or b != b else -int(test(a, b))


def _to_integer(kind: str, is_signed: bool) -> Function:
    bits = width(kind)
    wrap, least = signed(bits), -(1 << (bits - 1)) if is_signed else 0

    def convert(number: Any) -> int:
        if not (np.isfinite(number) and least <= int(number) < least + (1 << bits)):
            raise Unreadable("it converts a float to an integer type that cannot hold it")
        return wrap(int(number))

    return convert


def function_of(operation: Operation) -> Function | None:
    dialect, _, name = operation.name.partition(".")
    kinds = operation.types
    if dialect not in ("arith", "math", "krnl"):
        return None
    if name in ("cmpi", "cmpf"):
        return _comparison(operation)
    if name in ("fptosi", "fptoui"):
        return _to_integer(kinds[-1], name == "fptosi")
    if name in ("sitofp", "uitofp", "extf", "truncf"):
        convert: Function = numpy_type(kinds[-1]).type
        return _unsigned(convert, kinds[0]) if name == "uitofp" else convert
    if name in _ON_SIGNED or name in _ON_UNSIGNED:
        function, wrap = _ON_SIGNED.get(name) or _unsigned(_ON_UNSIGNED[name], kinds[0]), signed(width(kinds[-1]))
        return lambda *operands: wrap(function(*operands))
    return _ON_FLOATS.get(name)
