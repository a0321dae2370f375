"""NNPA as onnx-mlir's code uses it, on an IBM Z or under emulation."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from checkmodel.backends.choice import SIMULATOR
from checkmodel.backends.device import SaveFile
from checkmodel.backends.dialect import ParsedFlags
from checkmodel.backends.nnpa_device import Nnpa, has_8_bits, quantisation_of
from checkmodel.backends.onnx_mlir import install
from checkmodel.graph import walk
from checkmodel.graph.model import Model
from checkmodel.graph.names import named_copy
from checkmodel.nnpa import config
from checkmodel.tensors.protos import pb
from checkmodel.values.case import Flags
from checkmodel.values.results import Accelerator, Notice

_SIMULATED_FLAGS = ("maccel", "march", "mcpu", "shapeInformation", config.NO_SATURATION, config.FLAG)
_WORST_SHARE_OF_8_BITS = 0.25


class CompiledNnpa(Nnpa):
    def __init__(self, settings: dict[str, Any], binary: Path, flags: ParsedFlags, is_emulated: bool) -> None:
        # How the hardware sums, and how it approximates functions, is not published.
        super().__init__(settings, flags, rounds_once=is_emulated)
        self._binary, self._flags = binary, flags
        self._quantisation = quantisation_of(flags, settings)
        self.eight_bits = self._quantisation.eight_bits if has_8_bits(flags) else None
        if self.number_format and self.eight_bits and self.eight_bits.asks_for:
            self.number_format = self.number_format._replace(worst_share=_WORST_SHARE_OF_8_BITS, quantises=True)

    def keep_unquantised(self, nodes: Sequence[pb.NodeProto], model: Model, save: SaveFile) -> Flags:
        return self._configured(nodes, model, save, config.UNQUANTISED)

    def review(self, placed: Accelerator, model: Model) -> Iterable[Notice]:
        nodes = [] if model.outline is None else list(walk.all_nodes(named_copy(model.outline)))
        return self._quantisation.review(placed, nodes) if self.eight_bits else ()

    def config_flag(self) -> str:
        return install.config_flag_of(self._binary)

    def simulation(self) -> tuple[str, Flags]:
        return SIMULATOR, ("-O0", *self._flags.words(lambda flag: flag.name in _SIMULATED_FLAGS))
