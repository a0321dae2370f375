"""Inputs that users supply, matched to the model's own and checked against them."""

from __future__ import annotations

import runpy
from collections.abc import Sequence
from pathlib import Path

from checkmodel.tensors import datasets, dtypes
from checkmodel.tensors.datasets import Entry
from checkmodel.tensors.tensor import Tensor, Value, Values, as_float_type, describe
from checkmodel.values.errors import UsageError
from checkmodel.values.ports import Port, Signature
from checkmodel.values.text import count, listing, shape_text, suggestion


def split_roles(entries: Sequence[Entry], signature: Signature, unknown: str) -> tuple[list[Entry], list[Entry]]:
    """The inputs and the outputs among `entries`. Those that could be either count as `unknown`."""
    roles = {port.name: "output" for port in signature.outputs}
    roles.update((port.name, "input") for port in signature.inputs + signature.defaulted)
    passed_through = {port.name for port in signature.outputs if roles[port.name] == "input"}
    inputs, outputs = [], []
    for entry in entries:
        role = entry.role or roles.get(entry.name, unknown)
        if role == "input":
            inputs.append(entry)
        if role == "output" or (not entry.role and entry.name in passed_through):
            outputs.append(entry)
    return inputs, outputs


def match_inputs(entries: Sequence[Entry], signature: Signature, source: str, cast: bool = False) -> Values:
    """With `cast`, floats are converted to the types that the model takes."""
    ports = {port.name: port for port in signature.inputs + signature.defaulted}
    names = [port.name for port in signature.inputs]
    given = datasets.pair_names(datasets.without_old_names(entries, names, ports), names, source)
    if len(entries) > len(ports) and not any(entry.name for entry in entries):
        raise UsageError(f"{source} has {len(entries)} values, and the model takes {count(len(names), 'input')}")
    for name in given:
        if name not in ports:
            hint = suggestion(name, ports) or f"; its inputs are {listing(ports) or 'none'}"
            raise UsageError(f"{source} has the input {name!r}, which the model does not{hint}")
    if missing := [port.name for port in signature.inputs if port.name not in given]:
        raise UsageError(f"{source} has no value for the input {listing(map(repr, missing))}")
    if cast:
        given = {name: as_float_type(value, ports[name].element_type) for name, value in given.items()}
    for name, value in given.items():
        check_value(ports[name], value, source)
    return {name: given[name] for name in ports if name in given}


def check_value(port: Port, value: Value, source: str, depth: int = 0) -> None:
    container = port.containers[depth] if depth < len(port.containers) else "tensor"
    if container == "optional":
        if value is not None:
            check_value(port, value, source, depth + 1)
    elif container == "sequence" and isinstance(value, list):
        for item in value:
            check_value(port, item, source, depth + 1)
    elif container == "tensor" and isinstance(value, Tensor):
        _check_tensor(port, value, source)
    elif container != "map" or not isinstance(value, dict):
        raise UsageError(f"{source}: input {port.name!r} must be a {container}, not {describe(value)}")


def _check_tensor(port: Port, tensor: Tensor, source: str) -> None:
    if port.element_type and tensor.dtype.code != port.element_type:
        wanted = dtypes.of_code(port.element_type)
        hint = "; --cast-io converts it" if wanted.kind == tensor.dtype.kind == "float" else ""
        raise UsageError(
            f"{source}: input {port.name!r} has the type {tensor.dtype.name}, but the model takes {wanted.name}{hint}"
        )
    if port.dims is not None and (
        len(port.dims) != len(tensor.shape)
        or any(isinstance(size, int) and size != found for size, found in zip(port.dims, tensor.shape, strict=True))
    ):
        raise UsageError(
            f"{source}: input {port.name!r} has the shape {shape_text(tensor.shape)}, "
            f"but the model takes {shape_text(port.dims)}"
        )


def run_script(path: Path) -> list[Entry]:
    """--load-ref-from-numpy: run the user's Python file, and take its variable `inputs`."""
    if not path.is_file():
        raise UsageError(f"--load-ref-from-numpy: {path} does not exist")
    try:
        variables = runpy.run_path(str(path))
    except (Exception, SystemExit) as error:
        raise UsageError(f"--load-ref-from-numpy: {path} failed: {type(error).__name__}: {error}") from None
    if "inputs" not in variables:
        raise UsageError(f"--load-ref-from-numpy: {path} defines no variable `inputs`")
    return datasets.from_python(variables["inputs"])
