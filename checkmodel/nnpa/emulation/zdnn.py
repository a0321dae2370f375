"""The table of zDNN's calls, and the way into them from a program's registers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from checkmodel.nnpa.emulation import arithmetic, products, quantised, recurrent, transforms, windows
from checkmodel.nnpa.emulation.arithmetic import binary, unary, unary_of_some_wrappers
from checkmodel.nnpa.emulation.calls import OK, Call, Memory, Wrapper
from checkmodel.nnpa.emulation.ztensor import ZTensor
from checkmodel.values.errors import StageFailure


class _Entry(NamedTuple):
    function: Callable[..., int | None]
    parameters: str  # t: a tensor, i: 32 bits, b: a signed byte, ?: a bool, p: an address, f: the float, c: the call
    level: int = 16


_CONVERSIONS = {
    "init_pre_transformed_desc": _Entry(transforms.init_pre_transformed_desc, "ciipiiii"),
    "generate_transformed_desc": _Entry(transforms.generate_transformed_desc, "cpp"),
    "generate_transformed_desc_concatenated": _Entry(transforms.generate_transformed_desc_concatenated, "cpip"),
    "getsize_ztensor": _Entry(transforms.getsize_ztensor, "cp"),
    "transform_ztensor": _Entry(transforms.transform_ztensor, "tpppp"),
    "transform_ztensor_with_saturation": _Entry(transforms.transform_ztensor_with_saturation, "tp"),
    "transform_origtensor": _Entry(transforms.transform_origtensor, "tp"),
    "generate_quantized_transformed_desc": _Entry(quantised.generate_transformed_desc, "cpip"),
    "transform_quantized_ztensor": _Entry(quantised.transform_ztensor, "t?bbp"),
}
_OPERATORS = {
    "add": _Entry(binary(np.add), "ttt"),
    "sub": _Entry(binary(np.subtract), "ttt"),
    "mul": _Entry(binary(np.multiply), "ttt"),
    "div": _Entry(binary(np.divide), "ttt"),
    "min": _Entry(binary(np.minimum), "ttt"),
    "max": _Entry(binary(np.maximum), "ttt"),
    "exp": _Entry(unary(np.exp), "tt"),
    "log": _Entry(unary(np.log), "tt"),
    "tanh": _Entry(unary(np.tanh), "tt"),
    "sigmoid": _Entry(unary(arithmetic.sigmoid), "tt"),
    "relu": _Entry(arithmetic.relu, "tpt"),
    "softmax": _Entry(arithmetic.softmax, "tpit"),
    "batchnorm": _Entry(arithmetic.batchnorm, "tttt"),
    "matmul_op": _Entry(products.matmul_op, "tttit"),
    "matmul_bcast_op": _Entry(products.matmul_bcast_op, "tttit"),
    "conv2d": _Entry(windows.conv2d, "tttiiiipt"),
    "avgpool2d": _Entry(windows.avgpool2d, "tiiiiit"),
    "maxpool2d": _Entry(windows.maxpool2d, "tiiiiit"),
    "meanreduce2d": _Entry(windows.meanreduce2d, "tt"),
    "lstm": _Entry(recurrent.lstm, "tttttttiptt"),
    "gru": _Entry(recurrent.gru, "ttttttipt"),
    "gelu": _Entry(unary_of_some_wrappers(arithmetic.gelu), "tt", 17),
    "sqrt": _Entry(unary_of_some_wrappers(np.sqrt), "tt", 17),
    "invsqrt": _Entry(arithmetic.invsqrt, "tft", 17),
    "leaky_relu": _Entry(arithmetic.leaky_relu, "tpft", 17),
    "reduce": _Entry(arithmetic.reduce, "tpit", 17),
    "matmul_transpose_op": _Entry(products.matmul_transpose_op, "tttiiit", 17),
    "quantized_matmul_op": _Entry(quantised.matmul_op, "tttibb???pt", 17),
}
_CALLS = _CONVERSIONS | _OPERATORS
_SPELLINGS: dict[Wrapper, str] = {"none": "zdnn_{}", "current": "zdnnx_{}", "older": "zdnn_{}_ext"}
_BY_SYMBOL = {form.format(name): (name, wrapper) for name in _CALLS for wrapper, form in _SPELLINGS.items()}
SYMBOLS = tuple(_BY_SYMBOL)


def operator_of(symbol: str) -> str | None:
    """The call's own name, unless it only describes or converts a tensor."""
    name, _ = _BY_SYMBOL[symbol]
    return name if name in _OPERATORS else None


def call(memory: Memory, level: int, symbol: str, words: Sequence[int], number: float = 0.0) -> Call:
    """`words` are the integer arguments and `number` the float, which has a register of its own. Raises Refusal."""
    name, wrapper = _BY_SYMBOL[symbol]
    entry, made, unread = _CALLS[name], Call(memory, level, wrapper), iter(words)
    readers: dict[str, Callable[[], Any]] = {
        "t": lambda: ZTensor(made, next(unread)),
        "i": lambda: next(unread) & 0xFFFFFFFF,
        "b": lambda: (next(unread) + 128) % 256 - 128,
        "?": lambda: bool(next(unread) & 0xFF),
        "p": lambda: next(unread),
        "f": lambda: number,
        "c": lambda: made,
    }
    try:
        made.require_level(entry.level)
        with np.errstate(all="ignore"):
            size = entry.function(*(readers[letter]() for letter in entry.parameters))
    except NotImplementedError as variant:
        raise StageFailure(f"{symbol} is not emulated {variant}", unsupported=True) from None
    made.returned = made.status_if_out_of_range if made.out_of_range else size or OK
    return made
