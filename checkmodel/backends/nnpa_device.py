"""NNPA as a device: shared by onnx-mlir, which compiles for it, and by ort, which simulates it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from checkmodel.backends.device import Device, NumberFormat, SaveFile
from checkmodel.backends.dialect import ParsedFlags
from checkmodel.graph import walk
from checkmodel.graph.model import Model
from checkmodel.nnpa import config, dlfloat16, limits
from checkmodel.nnpa.quantisation import Quantisation
from checkmodel.system import host
from checkmodel.tensors.protos import pb
from checkmodel.values.case import Flags
from checkmodel.values.results import Notice

_FORMAT = NumberFormat("DLFloat16", epsilon=2.0**-9, largest=dlfloat16.LARGEST, smallest=dlfloat16.UNDERFLOW)


class Nnpa(Device):
    def __init__(self, settings: dict[str, Any], flags: ParsedFlags, rounds_once: bool = True) -> None:
        """`settings` is the side's own config file."""
        super().__init__("NNPA", _FORMAT._replace(saturates=saturates(flags), rounds_once=rounds_once))
        self._settings = settings
        self.takes_empty, self.largest_size = False, min(limits.dimensions(level_of(flags)))

    def config_flag(self) -> str:
        return config.FLAG

    def keep_off(self, nodes: Sequence[pb.NodeProto], model: Model, save: SaveFile) -> Flags:
        return self._configured(nodes, model, save, config.ON_THE_CPU)

    def _configured(
        self, nodes: Sequence[pb.NodeProto], model: Model, save: SaveFile, rewrite: config.Rewrite
    ) -> Flags:
        flag, names = self.config_flag(), [node.name for node in walk.all_nodes(model.proto)]
        kept = [(config.operator_name(node.op_type), node.name) for node in nodes]
        return (
            f"--{flag}={save('nnpa.json', config.with_rules_in_front(self._settings, kept, names, rewrite, flag))}",
        )


def quantisation_of(flags: ParsedFlags, settings: dict[str, Any]) -> Quantisation:
    return Quantisation([(flag.name, flag.value) for flag in flags], config.readable_rules(settings))


def wants_nnpa(flags: ParsedFlags) -> bool:
    return any(flag.name == "maccel" and "NNPA" in (flag.value or "").upper() for flag in flags)


def saturates(flags: ParsedFlags) -> bool:
    given = {flag.name: flag.value for flag in flags}
    return (given.get(config.NO_SATURATION, "false") or "").lower() in ("0", "false")


def level_of(flags: ParsedFlags) -> int:
    """16 or 17; 0 for a machine without NNPA. --mcpu counts if --march names neither."""
    machines = (flags.value_of(name) or "" for name in ("march", "mcpu"))
    return next((config.LEVELS[machine] for machine in machines if machine in config.LEVELS), 0)


def has_8_bits(flags: ParsedFlags) -> bool:
    return wants_nnpa(flags) and level_of(flags) >= 17


def missing_level(flags: ParsedFlags) -> tuple[str, Notice] | None:
    """The --march to add where NNPA is asked for without one, since onnx-mlir would then make no NNPA code."""
    if not wants_nnpa(flags) or flags.value_of("march") or flags.value_of("mcpu"):
        return None
    flag = f"--march={host.z_level() if host.arch() == 's390x' else 'z16'}"
    message = f"--maccel=NNPA makes no NNPA code without a machine level, so {flag} was added"
    return flag, Notice("march-assumed", message)
