"""Default checks of sound builds: how many raise a false alarm, and how near the tolerance is to their real error."""

from __future__ import annotations

import itertools
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
from get_models import NAMES as TRAINED
from get_models import get

import checkmodel

_ROOT = Path(__file__).resolve().parent.parent
_SEEDS_OF_SMALL, _SEEDS_OF_SLOW, _SEEDS_OF_TRAINED = 12, 3, 3
_SLOW = ("onnx-mlir, emulated NNPA", "TVM")
_FIRST_SEED = 200  # the margins were chosen on lower ones
_IN_HALF = "float16"
# These builds are not sound. docs/evidence.md says what is wrong with each.
_UNSOUND = {
    "ONNX Runtime, a float16 copy": ("conv", "elementwise"),
    "onnx.reference, a float16 copy": ("conv", "elementwise"),
    "C, `-O3 -ffast-math`": ("elementwise", "lstm"),
    "onnx-mlir, `-O3`": ("softmax",),
    "onnx-mlir, emulated NNPA": ("z17",),
}

# The reference is ONNX Runtime at -O0, unless a pair names another.
_FOR_ALL: dict[str, dict[str, Any]] = {
    "ONNX Runtime, `-O3`": {},
    "ONNX Runtime, a float16 copy": {"test_model": _IN_HALF},
    "The NNPA simulation": {"test": "-O0 --maccel=NNPA --march=z17"},
    "OpenVINO in float32": {"test_backend": "openvino", "test": "--precision=f32"},
    "OpenVINO in its default format": {"test_backend": "openvino"},
}
_FOR_SMALL: dict[str, dict[str, Any]] = {
    "onnx.reference": {"test_backend": "reference"},
    "onnx.reference, a float16 copy": {"test_backend": "reference", "test_model": _IN_HALF},
    "IREE": {"test_backend": "iree"},
    "TVM": {"test_backend": "tvm"},
    "C, `-O3 -ffast-math`": {"test_backend": "c", "test": "-O3 -ffast-math"},
    "onnx-mlir, `-O3`": {"test_backend": "onnx-mlir"},
    "onnx-mlir, emulated NNPA": {"test_backend": "onnx-mlir", "test": "-O3 --maccel=NNPA --march=z17"},
}


def _half_copy(model: Path) -> Path:
    from onnxruntime.transformers.float16 import convert_float_to_float16

    if not (copy := Path(f"{model.stem}-float16.onnx")).exists():
        wide = onnx.parser.parse_model(model.read_text()) if model.suffix == ".onnxtext" else onnx.load(model)
        for number, node in enumerate(wide.graph.node):  # the converter names its casts after them
            node.name = node.name or f"node{number}"
        onnx.save(convert_float_to_float16(wide, keep_io_types=True), copy)
    return copy


def _checks(model: Path, pair: dict[str, Any], seeds: int, **settings: Any) -> Iterator[checkmodel.Result]:
    """None where the test side does not take the model, or has no work for its device."""
    if pair.get("test_backend") == "onnx-mlir" and not os.environ.get("ONNX_MLIR_HOME"):
        return
    own = pair | ({"test_model": _half_copy(model)} if "test_model" in pair else {})
    with checkmodel.Session(model, backend="ort", **own) as session:
        for seed in range(_FIRST_SEED, _FIRST_SEED + seeds):
            result = session.check(seed=seed, **settings)
            if result.failure and result.failure.side == "test" and result.failure.stage != "run":
                return
            placed = result.test and result.test.accelerator
            if result.status == "inconclusive" and placed and not placed.nodes_on:
                return
            yield result


def false_alarms(models: Path) -> bool:
    small = [_ROOT / "examples/resnet.onnx", *sorted((_ROOT / "configs/nnpa").glob("*.onnxtext"))]
    print("\n| Test side | Models | Checks | Not passed |\n" + "|---" * 4 + "|")
    totals: Counter[bool] = Counter()
    for title, pair in (_FOR_ALL | _FOR_SMALL).items():
        sound = (model for model in small if model.stem not in _UNSOUND.get(title, ()))
        work = [(model, _SEEDS_OF_SLOW if title in _SLOW else _SEEDS_OF_SMALL) for model in sound]
        work += [(get(name, models), _SEEDS_OF_TRAINED) for name in TRAINED if title in _FOR_ALL]
        results = [result for model, seeds in work for result in _checks(model, pair, seeds)]
        failed = [result for result in results if not result.passed]
        cells = [len({result.model for result in results}), len(results), len(failed)]
        print("| " + " | ".join(map(str, [title, *cells])) + " |", flush=True)
        for result in failed:
            print(f"  {result.status}: {result.command}", flush=True)
        totals.update(result.passed for result in results)
    print(f"| All | | {totals.total():,} | {totals[False]} |")
    return not totals[False]


def tolerances(models: Path) -> bool:
    """Over all default sets: the largest real error, and the largest tolerance that was measured."""
    print("\n| Model | Test side | Real error | Measured tolerance | Ratio |\n" + "|---" * 5 + "|")
    passed = []
    for name, (title, pair) in itertools.product(TRAINED, _FOR_ALL.items()):
        for result in _checks(get(name, models), pair, 1, atol="auto"):
            error, atol = (max(getattr(own, figure) for own in result.outputs) for figure in ("max_abs", "atol"))
            print(f"| {name} | {title} | {error:.2g} | {atol:.2g} | {atol / error:.1f} |", flush=True)
            passed.append(result.passed)
    return all(passed)
