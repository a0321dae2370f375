"""Runs a guest. The compiled code never enters this process."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from checkmodel.backends.guards import GuardedRuns, Touch, Watch
from checkmodel.backends.onnx_mlir.abi import Library
from checkmodel.backends.onnx_mlir.emulation.call_log import CallLog
from checkmodel.backends.onnx_mlir.emulation.guest import Guest, Image
from checkmodel.backends.program import Loaded, Remark
from checkmodel.tensors.tensor import Tensor, Values


class _Model:
    def __init__(
        self, options: dict[str, Any], after_run: Callable[[CallLog], None], watch: Watch | None = None
    ) -> None:
        self._image, self._outputs = Image(**options["image"]), options["outputs"]
        self._sites, self._after_run, self._watch = options.get("sites"), after_run, watch
        self._inputs: list[str] = []
        self._start()

    def _start(self) -> None:
        self._guest = Guest(self._image, self._watch)
        self._library = Library(self._guest)

    def run(self, inputs: Values) -> dict[str, Tensor]:
        if not self._guest.stop.alive:  # the last input set failed
            self._start()
        self._inputs = list(inputs)
        self._guest.call_log = CallLog(self._image.nnpa_level, self._sites)
        try:
            return self._library.run(inputs, self._outputs)
        except BaseException:
            self._guest.stop()
            raise
        finally:
            self._after_run(self._guest.call_log)

    def name_of(self, touch: Touch) -> str | None:
        if touch.is_input:
            return self._inputs[touch.port]
        addresses = self._library.output_addresses.items()
        return next((name for name, address in addresses if 0 <= address - touch.address <= touch.size), None)


def describe(options: dict[str, Any]) -> dict[str, Any]:
    return Library(Guest(Image(**options["image"]))).signature


def load(options: dict[str, Any]) -> Loaded:
    # What the compiler placed counts only once NNPA has had a call: it may all be in a branch that is not taken.
    device, placed, others, in_8_bits = options.get("placement") or ("", [], [], [])
    nodes_on: list[str] = []
    nodes_off = [*placed, *others]
    quantised: list[str] = []
    remarks: list[Remark] = []

    def after_run(log: CallLog) -> None:
        remarks.extend(log.remarks)
        if log.has_used_nnpa:
            nodes_on[:], nodes_off[:] = placed, others
        if log.has_used_8_bits:
            quantised[:] = in_8_bits

    if "guards" in options:
        run = GuardedRuns(options["guards"], lambda watch: _Model(options, after_run, watch), remarks).run
        return Loaded(run, device, nodes_on, nodes_off, quantised, remarks)
    return Loaded(_Model(options, after_run).run, device, nodes_on, nodes_off, quantised, remarks)
