"""Runs a guest. The compiled code never enters this process."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from checkmodel.backends.onnx_mlir.abi import Library
from checkmodel.backends.onnx_mlir.emulation.guest import Guest, Image
from checkmodel.backends.program import Loaded
from checkmodel.tensors.tensor import Tensor, Values


def describe(options: dict[str, Any]) -> dict[str, Any]:
    return Library(Guest(Image(**options["image"]))).signature


def load(options: dict[str, Any]) -> Callable[[Values], dict[str, Tensor]] | Loaded:
    image = Image(**options["image"])
    guest = Guest(image)
    library = Library(guest)
    # What the compiler placed counts only once NNPA has had a call: it may all be in a branch that is not taken.
    device, placed, others = options["placement"] or ("", [], [])
    nodes_on: list[str] = []
    nodes_off = [*placed, *others]

    def run(inputs: Values) -> dict[str, Tensor]:
        nonlocal guest, library
        if not guest.stop.alive:  # the last input set failed
            library = Library(guest := Guest(image))
        try:
            return library.run(inputs, options["outputs"])
        except BaseException:
            guest.stop()
            raise
        finally:
            if guest.has_used_nnpa:
                nodes_on[:], nodes_off[:] = placed, others

    return Loaded(run, device, nodes_on, nodes_off) if device else run
