"""Runs a guest. The compiled code never enters this process."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from checkmodel.backends.onnx_mlir.abi import Library
from checkmodel.backends.onnx_mlir.emulation.guest import Guest, Image
from checkmodel.tensors.tensor import Tensor, Values


def describe(options: dict[str, Any]) -> dict[str, Any]:
    return Library(Guest(Image(**options["image"]))).signature


def load(options: dict[str, Any]) -> Callable[[Values], dict[str, Tensor]]:
    image = Image(**options["image"])
    guest = Guest(image)
    library = Library(guest)

    def run(inputs: Values) -> dict[str, Tensor]:
        nonlocal guest, library
        if not guest.stop.alive:  # the last input set failed
            library = Library(guest := Guest(image))
        try:
            return library.run(inputs, options["outputs"])
        except BaseException:
            guest.stop()
            raise

    return run
