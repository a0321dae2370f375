"""NNPA as onnx-mlir's code uses it, on an IBM Z or under emulation."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from checkmodel.backends.choice import SIMULATOR
from checkmodel.backends.dialect import ParsedFlags
from checkmodel.backends.nnpa_device import Nnpa
from checkmodel.backends.onnx_mlir import install
from checkmodel.nnpa import config
from checkmodel.values.case import Flags

_SIMULATED_FLAGS = ("maccel", "march", "mcpu", "shapeInformation", config.NO_SATURATION, config.FLAG)


class CompiledNnpa(Nnpa):
    def __init__(self, settings: dict[str, Any], binary: Path, flags: ParsedFlags, is_emulated: bool) -> None:
        # How the hardware sums, and how it approximates functions, is not published.
        super().__init__(settings, flags, rounds_once=is_emulated)
        self._binary, self._flags = binary, flags

    def config_flag(self) -> str:
        return install.config_flag_of(self._binary)

    def simulation(self) -> tuple[str, Flags]:
        return SIMULATOR, ("-O0", *self._flags.words(lambda flag: flag.name in _SIMULATED_FLAGS))
