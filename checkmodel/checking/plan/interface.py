"""Whether --test-model takes and gives the shapes that the model does."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from checkmodel.values.ports import Dim, Port, Signature
from checkmodel.values.results import Notice
from checkmodel.values.text import listing, shape_text


def interface_warnings(model: Signature, test_model: Signature) -> Iterator[Notice]:
    if model is test_model:
        return
    open_symbols = {size for port in model.inputs for size in port.dims or () if isinstance(size, str)}

    def input_differs(own: Dim, other: Dim) -> bool:
        return own != other and (isinstance(own, int) or isinstance(other, int))

    def output_differs(own: Dim, other: Dim) -> bool:
        # A tool may work out a size that the model leaves unsaid, but not one that follows the inputs.
        return own != other and isinstance(other, int) and (isinstance(own, int) or own in open_symbols)

    changes = [
        *_changes("takes", model.inputs, test_model.inputs, input_differs),
        *_changes("gives", model.outputs, test_model.outputs, output_differs),
    ]
    if changes:
        yield Notice("interface-differs", f"the test model {listing(changes, 3)}")


def element_types(signature: Signature) -> list[int]:
    return [port.element_type for port in signature.inputs + signature.outputs]


def paired_ports(ours: Sequence[Port], theirs: Sequence[Port]) -> list[tuple[Port, Port]]:
    by_name = {port.name: port for port in theirs}
    if any(port.name in by_name for port in ours):
        return [(port, by_name[port.name]) for port in ours if port.name in by_name]
    return list(zip(ours, theirs, strict=False))


def _changes(
    verb: str, ours: Sequence[Port], theirs: Sequence[Port], differs: Callable[[Dim, Dim], bool]
) -> Iterator[str]:
    for own, other in paired_ports(ours, theirs):
        if own.dims is None or other.dims is None:
            continue
        if len(own.dims) != len(other.dims) or any(map(differs, own.dims, other.dims)):
            yield f"{verb} {other.name} as {shape_text(other.dims)}, not {shape_text(own.dims)}"
