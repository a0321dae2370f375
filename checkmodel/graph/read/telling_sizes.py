"""The sizes at which a model's own arithmetic on them comes out even, or changes sides."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from checkmodel.graph import arithmetic, walk
from checkmodel.graph.read.usage import Usage
from checkmodel.tensors.protos import pb
from checkmodel.values.ports import Dim, DimKey, ExactSizes, Port, static_sizes

_LEAST, _MOST = 3, 2**17  # exporters test for sizes of 1 and 2 as a matter of course
_LEAST_STRIDE = 5  # the usual lengths already leave every remainder of a shorter one
_STEP = 7680  # by which a dimension is lengthened to see what follows it. All usual strides divide it
_MOST_STEPS = 8


class _Quantity(NamedTuple):
    """A size inside the model, and the values that are worth giving it."""

    value_in: Callable[[Usage], Dim]
    targets: Sequence[int]
    is_threshold: bool = False


def exact_sizes(
    usage: Usage, ports: Sequence[Port], first: Mapping[DimKey, int], sized: Callable[[Mapping[DimKey, int]], Usage]
) -> list[ExactSizes]:
    """`first` has the dimensions that may vary, and `sized` gives the model with some of them changed."""
    usual, longer = sized({}), {key: sized({key: size + _STEP}) for key, size in first.items()}
    found, together = [], dict[DimKey, int]()
    for quantity in _quantities(usage, ports):
        value = quantity.value_in(usual)
        for key, size in first.items():
            # Where inference is lost, the quantity is taken for the dimension itself.
            start, end = (value, quantity.value_in(longer[key])) if isinstance(value, int) else (size, size + _STEP)
            if not isinstance(end, int) or end <= start:
                continue
            lengths = (size + math.ceil((target - start) * _STEP / (end - start)) for target in quantity.targets)
            fitting = [length for length in lengths if 1 < length <= _MOST]
            found += [ExactSizes({key: length}, quantity.is_threshold) for length in fitting]
            if quantity.is_threshold and fitting:
                together.setdefault(key, fitting[0])
    found = [ExactSizes(together, is_threshold=True), *found] if len(together) > 1 else found
    return list({repr(own.sizes): own for own in found}.values())


def telling_numbers(usage: Usage, ports: Sequence[Port]) -> list[int]:
    """The values that are worth giving the sizes inside the model, which its inputs' sizes often are."""
    return [target for quantity in _quantities(usage, ports) for target in quantity.targets]


def _quantities(usage: Usage, ports: Sequence[Port]) -> Iterator[_Quantity]:
    sized = usage.downstream((port.name for port in ports if static_sizes(port.dims) is None), through_shapes=True)
    sizes = sized - usage.downstream(port.name for port in ports)
    for node in (node for node in usage.nodes if not sized.isdisjoint(node.input)):
        yield from _windows(node)
        for name in sizes.intersection(node.input):
            yield from _reckonings(usage, node, name)


def _windows(node: pb.NodeProto) -> Iterator[_Quantity]:
    """The last window ends with the operand, or just does not fit."""
    strides, kernel = walk.attribute(node, "strides", ()), walk.attribute(node, "kernel_shape", ())
    pads = walk.attribute(node, "pads") or [0] * 2 * len(kernel)
    for axis, (stride, width) in enumerate(zip(strides, kernel, strict=False)):
        if stride >= _LEAST_STRIDE and "Transpose" not in node.op_type:
            fit = width + 2 * stride - sum(pads[axis :: len(kernel)])
            yield _Quantity(functools.partial(Usage.dim, name=node.input[0], axis=axis + 2), [fit, fit - 1])


def _reckonings(usage: Usage, node: pb.NodeProto, size: str) -> Iterator[_Quantity]:
    divides = walk.facts(node).growth in ("quotient", "remainder") and size == node.input[0]
    if not (divides or arithmetic.has_bounds(node) or node.op_type in ("Min", "Max")):
        return
    value_in = functools.partial(_integer_behind, name=size)
    for number in (math.floor(own) for own in map(usage.number, node.input) if own and _LEAST <= own <= _MOST):
        if divides:  # `(n + 63) // 64` rounds up, so there it is one less that fits
            yield _Quantity(value_in, [2 * number, 2 * number - 1, number])
        else:
            yield _Quantity(value_in, [number] if node.op_type == "Equal" else [number, number + 1], is_threshold=True)


def _integer_behind(usage: Usage, name: str) -> Dim:
    """The value of a size, which may have been converted to a float since."""
    for _ in range(_MOST_STEPS):
        if known := usage.integers(name):
            return known[-1]
        if (node := usage.maker(name)) is None or not walk.facts(node).keeps:
            break
        name = node.input[0]
    return None
