"""The table of zDNN's calls, and the way into them from a program's registers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from checkmodel.nnpa.emulation import arithmetic, recurrent, transforms, windows
from checkmodel.nnpa.emulation.arithmetic import binary, unary
from checkmodel.nnpa.emulation.refusal import Refusal, require
from checkmodel.nnpa.emulation.ztensor import Machine, ZTensor
from checkmodel.values.errors import StageFailure

_OK = 0


class _Call(NamedTuple):
    function: Callable[..., int | None]
    parameters: str  # t: a tensor, i: a 32-bit integer, p: an address, f: the float, m: the machine
    level: int = 16


_CALLS = {
    "init_pre_transformed_desc": _Call(transforms.init_pre_transformed_desc, "miipiiii"),
    "generate_transformed_desc": _Call(transforms.generate_transformed_desc, "mpp"),
    "generate_transformed_desc_concatenated": _Call(transforms.generate_transformed_desc_concatenated, "mpip"),
    "getsize_ztensor": _Call(transforms.getsize_ztensor, "mp"),
    "transform_ztensor": _Call(transforms.transform_ztensor, "tpppp"),
    "transform_ztensor_with_saturation": _Call(transforms.transform_ztensor_with_saturation, "tp"),
    "transform_origtensor": _Call(transforms.transform_origtensor, "tp"),
    "add": _Call(binary(np.add), "ttt"),
    "sub": _Call(binary(np.subtract), "ttt"),
    "mul": _Call(binary(np.multiply), "ttt"),
    "div": _Call(binary(np.divide), "ttt"),
    "min": _Call(binary(np.minimum), "ttt"),
    "max": _Call(binary(np.maximum), "ttt"),
    "exp": _Call(unary(np.exp), "tt"),
    "log": _Call(unary(np.log), "tt"),
    "tanh": _Call(unary(np.tanh), "tt"),
    "sigmoid": _Call(unary(arithmetic.sigmoid), "tt"),
    "relu": _Call(arithmetic.relu, "tpt"),
    "softmax": _Call(arithmetic.softmax, "tpit"),
    "batchnorm": _Call(arithmetic.batchnorm, "tttt"),
    "matmul_op": _Call(arithmetic.matmul_op, "tttit"),
    "matmul_bcast_op": _Call(arithmetic.matmul_bcast_op, "tttit"),
    "conv2d": _Call(windows.conv2d, "tttiiiipt"),
    "avgpool2d": _Call(windows.avgpool2d, "tiiiiit"),
    "maxpool2d": _Call(windows.maxpool2d, "tiiiiit"),
    "meanreduce2d": _Call(windows.meanreduce2d, "tt"),
    "lstm": _Call(recurrent.lstm, "tttttttiptt"),
    "gru": _Call(recurrent.gru, "ttttttipt"),
    "gelu": _Call(unary(arithmetic.gelu), "tt", 17),
    "sqrt": _Call(unary(np.sqrt), "tt", 17),
    "invsqrt": _Call(arithmetic.invsqrt, "tft", 17),
    "leaky_relu": _Call(arithmetic.leaky_relu, "tpft", 17),
    "reduce": _Call(arithmetic.reduce, "tpit", 17),
    "matmul_transpose_op": _Call(arithmetic.matmul_transpose_op, "tttiiit", 17),
}
# onnx-mlir reaches many through wrappers of its own, which its releases up to v0.5.0 spell with a suffix.
_BY_SYMBOL = {form.format(name): _CALLS[name] for name in _CALLS for form in ("zdnn_{}", "zdnnx_{}", "zdnn_{}_ext")}
SYMBOLS = tuple(_BY_SYMBOL)


def computes(symbol: str) -> bool:
    """Whether the call is an operator, and does not only describe or convert a tensor."""
    return _BY_SYMBOL[symbol].function.__module__ != transforms.__name__


def call(machine: Machine, symbol: str, words: Sequence[int], number: float = 0.0) -> int:
    """`words` are the integer arguments and `number` the float, which has a register of its own."""
    entry, unread = _BY_SYMBOL[symbol], iter(words)
    readers: dict[str, Callable[[], Any]] = {
        "t": lambda: ZTensor(machine, next(unread)),
        "i": lambda: next(unread) & 0xFFFFFFFF,
        "p": lambda: next(unread),
        "f": lambda: number,
        "m": lambda: machine,
    }
    try:
        require(machine.level >= entry.level, f"it needs a z{entry.level}, and the code is for z{machine.level}")
        with np.errstate(all="ignore"):
            return entry.function(*(readers[letter]() for letter in entry.parameters)) or _OK
    except Refusal as refusal:
        advice = "The compiled code ignores that status, so on an IBM Z the call's result would be undefined."
        raise StageFailure(f"zDNN would refuse the call {symbol}: {refusal}\n{advice}") from None
    except NotImplementedError as variant:
        raise StageFailure(f"{symbol} is not emulated {variant}", unsupported=True) from None
