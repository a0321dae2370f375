"""The flags and the config file that steer NNPA, read as onnx-mlir reads them."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from checkmodel.values.errors import UsageError

FLAG = "config-file"
OLDER_FLAGS = ("nnpa-load-config-file", "nnpa-load-device-placement-file")  # until March 2026, and September 2025
NO_SATURATION = "nnpa-disable-saturation"
LEVELS = {"z16": 16, "arch14": 16, "z17": 17, "arch15": 17}
UNREADABLE = (KeyError, TypeError, AttributeError, ValueError, re.error)
_CLASSES = {
    **{"digit": "0-9", "d": "0-9", "xdigit": "0-9A-Fa-f", "lower": "a-z", "upper": "A-Z", "alpha": "A-Za-z"},
    **{"alnum": "A-Za-z0-9", "w": r"\w", "space": r"\s", "s": r"\s", "blank": r" \t", "cntrl": r"\0-\x1f\x7f"},
    **{"punct": r"!-/:-@\[-`{-~", "graph": "!-~", "print": " -~"},
}
_TENSOR_KEYS = {"inputs", "outputs"}
# It may have turned these into other operators by then, which inherit their names.
_REWRITTEN = ("BatchNormalization", "ConvTranspose", "Einsum", "LogSoftmax", "MatMul", "Pow", "Sub", "Sum")
_COMPILER_NAMES = {"GlobalAveragePool": "ReduceMeanV13", "ReduceMean": "ReduceMeanV13", "MaxPool": "MaxPoolSingleOut"}


class Rewrite(NamedTuple):
    """What a rule does to the nodes that it matches."""

    settings: dict[str, object]
    older_key: str  # of the list that has such rules, for the older flags


ON_THE_CPU, UNQUANTISED = Rewrite({"device": "cpu"}, "device_placement"), Rewrite({"quantize": False}, "quantization")


@dataclass(frozen=True)
class Rule:
    node_type: re.Pattern[str]
    node_name: re.Pattern[str]
    device: str
    quantize: bool | None
    describes_tensors: bool = False  # which the simulation does not evaluate

    @property
    def keeps_out_of_8_bits(self) -> bool:
        return self.quantize is False or self.device == "cpu"


@dataclass(frozen=True)
class Config:
    compile_options: tuple[str, ...] = ()
    rules: tuple[Rule, ...] = ()

    def rule_for(self, operator: str, names: Sequence[str]) -> Rule | None:
        """The first rule that matches a node, under any of the names that were folded into it."""
        for rule in self.rules:
            # A config that onnx-mlir saved has its own name for a folded pair, such as "bn1-conv1_0".
            saved = len(names) > 1 and rule.node_name.pattern.rpartition("_")[0] == "-".join(reversed(names))
            if rule.node_type.fullmatch(f"onnx.{operator}") and (saved or any(map(rule.node_name.fullmatch, names))):
                return rule
        return None


@dataclass(frozen=True)
class Settings:
    level: int  # 16 or 17; 0 for a machine without NNPA
    saturate: bool = True
    config: Config = Config()


def operator_name(operator: str) -> str:
    """What onnx-mlir calls the operator by the time that it reads the config."""
    return _COMPILER_NAMES.get(operator, operator)


def read_json(path: Path) -> dict[str, Any]:
    try:
        data = json.loads(path.read_bytes())
    except FileNotFoundError:
        # onnx-mlir would skip it in silence, and the check would pass without its settings.
        raise UsageError(f"config file {path} does not exist") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"config file {path} is not valid JSON: {error}") from None
    options = data.get("compile_options", []) if isinstance(data, dict) else None
    if not isinstance(options, list) or not all(isinstance(option, str) for option in options):
        raise UsageError(f"config file {path} must be an object, and its compile_options a list of strings")
    return dict(data)


def parse_config(data: dict[str, Any], path: Path) -> Config:
    if unknown := data.keys() - {"compile_options", "nnpa_ops_config"}:
        raise UsageError(f"config file {path}: the simulation does not know the key {min(unknown)!r}")
    try:
        rules = tuple(_rule(entry["pattern"]) for entry in data.get("nnpa_ops_config", []))
    except UNREADABLE as error:
        cause = f"an entry has no {error}" if isinstance(error, KeyError) else error
        raise UsageError(f"config file {path}: bad nnpa_ops_config: {cause}") from None
    return Config(tuple(data.get("compile_options", ())), rules)


def _rule(pattern: Any) -> Rule:
    match, rewrite = pattern["match"], pattern["rewrite"]
    unknown = (match.keys() - {"node_type", "onnx_node_name", *_TENSOR_KEYS}) | (
        rewrite.keys() - {"device", "quantize"}
    )
    if unknown:
        raise ValueError(f"the simulation does not know the key {min(unknown)!r}")
    # Newer compilers save each node's tensors beside its name. Without a name, the tensors would have to choose.
    describes_tensors = any(match.get(key) for key in _TENSOR_KEYS)
    if describes_tensors and re.search(r"[*+?|\[{]", match.get("onnx_node_name", ".*")):
        raise ValueError("the simulation cannot choose nodes by their inputs or outputs; give each one's name")
    device = rewrite.get("device", "").lower()
    if device not in ("cpu", "nnpa", ""):
        raise ValueError(f"the device {device!r} is neither cpu nor nnpa")
    names = compiled(match.get("onnx_node_name", ".*"))
    return Rule(compiled(match["node_type"]), names, device, rewrite.get("quantize"), describes_tensors)


def compiled(pattern: str) -> re.Pattern[str]:
    """C++ reads ECMAScript's syntax, with the classes of POSIX."""
    return re.compile(re.sub(r"\[:(\w+):]", lambda found: _CLASSES.get(found[1], found[0]), pattern), re.DOTALL)


def readable_rules(data: dict[str, Any]) -> list[Rule]:
    """Those before the first that only the compiler can read, since that one may overrule the rest."""
    rules = []
    with contextlib.suppress(*UNREADABLE):
        for entry in data.get("nnpa_ops_config", []):
            rules.append(_rule(entry["pattern"]))
    return rules


def with_rules_in_front(
    base: dict[str, Any], nodes: Sequence[tuple[str, str]], all_names: Sequence[str], rewrite: Rewrite, flag: str
) -> str:
    """The config `base`, with a rule for each (operator, name), as `flag` reads them."""
    matches = [
        {"node_type": f"onnx.{'*' if kind in _REWRITTEN else kind}", "onnx_node_name": _name_pattern(name, all_names)}
        for kind, name in nodes
    ]
    rules: list[dict[str, Any]]
    if flag in OLDER_FLAGS:
        key, rules = rewrite.older_key, [{**rewrite.settings, **match} for match in matches]
    else:
        key, rules = "nnpa_ops_config", [{"pattern": {"match": m, "rewrite": rewrite.settings}} for m in matches]
    return json.dumps({**base, key: [*rules, *base.get(key, [])]}, indent=2) + "\n"


def literal(name: str) -> str:
    return re.sub(r"[\\^$.*+?()\[\]{}|]", r"\\\g<0>", name)


def _name_pattern(name: str, all_names: Sequence[str]) -> str:
    """onnx-mlir renames what it rewrites, as in "bn1-conv1_0" or "pool_20". No other node may match."""
    pattern = f"(.*-)?{literal(name)}(-.*|_[0-9]+)?"
    others = [literal(other) for other in all_names if other != name and re.fullmatch(pattern, other)]
    return f"(?!({'|'.join(others)})$){pattern}" if others else pattern
