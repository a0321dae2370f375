"""Compiles a model with TVM, in memory, and runs it."""

from __future__ import annotations

import gc
import re
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from checkmodel.backends.tvm import standalone
from checkmodel.backends.tvm.messages import IMPORTER
from checkmodel.backends.whole_model import read_whole
from checkmodel.tensors import dtypes
from checkmodel.tensors.tensor import Values, to_python
from checkmodel.values.errors import StageFailure, UsageError
from checkmodel.values.text import listing, suggestion

tvm = standalone.import_tvm()

# LLVM lists a processor's instruction sets among hints on how to tune for it.
_INSTRUCTION_SET = re.compile(r"avx|amx|s?sse\d|fma|f16c|bmi|xop|tbm|gfni|sve|sme|dotprod|i8mm|bf16|fullfp16")
_BFLOAT16_BUFFER = re.compile(r'alloc_buffer\(.*"bfloat16"')


def _require_runnable(processor: str) -> None:
    codegen = tvm.target.codegen
    known = [str(name) for name in codegen.llvm_get_cpu_archlist(tvm.target.Target("llvm"))]
    if processor not in known:
        raise UsageError(f"--mcpu={processor}: TVM knows no such processor here{suggestion(processor, known)}")
    wanted, own = (
        set(map(str, codegen.llvm_get_cpu_features(tvm.target.Target({"kind": "llvm", "mcpu": name}))))
        for name in (processor, codegen.llvm_get_system_cpu())
    )
    if lacking := sorted(filter(_INSTRUCTION_SET.match, wanted - own)):
        raise UsageError(f"--mcpu={processor}: this machine cannot run its code, since it lacks {listing(lacking, 3)}")


def _imported(options: dict[str, Any]) -> Any:
    model = read_whole(Path(options["model"]))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of each name that it respells
            return standalone.imported(model, options["shapes"])
    except MemoryError:
        raise
    except Exception as error:
        message = f"{IMPORTER}{type(error).__name__}: {error}"
    gc.collect()  # the abandoned importer complains as it goes, and must not do so in the next model's log
    raise StageFailure(message)


def _build(options: dict[str, Any], *instruments: Any) -> Any:
    settings, met = options["settings"], set()

    class Meeting:
        def should_run(self, module: Any, info: Any) -> bool:
            met.add(str(info.name))
            return True

    if (processor := settings["target"].get("mcpu", "host")) != "host":
        _require_runnable(processor)
    function = standalone.build(_imported(options), settings, [tvm.instrument.pass_instrument(Meeting)(), *instruments])
    has_kernels = any(name.endswith("MakePackedAPI") for name in met)  # or no pass for kernels has run
    for name in settings["disable"]:
        if name not in met and (has_kernels or "." not in name):
            raise UsageError(f"--disable={name}: TVM {tvm.__version__} has no such pass{suggestion(name, met)}")
    return function


def describe(options: dict[str, Any]) -> bool:
    """Whether bfloat16 values inside a kernel became float32 ones, so that nothing rounds them between its nodes."""
    counts = []

    class Counting:
        def run_before_pass(self, module: Any, info: Any) -> None:
            if info.name.endswith("BF16ComputeLegalize"):
                counts.append(len(_BFLOAT16_BUFFER.findall(module.script())))

        run_after_pass = run_before_pass

    _build(options, tvm.instrument.pass_instrument(Counting)())
    return sum(counts[::2]) > sum(counts[1::2])


def load(options: dict[str, Any]) -> Callable[[Values], dict[str, Any]]:
    function, outputs = _build(options), options["outputs"]

    def run(inputs: Values) -> dict[str, Any]:
        results = function(*(tvm.runtime.tensor(to_python(inputs[name])) for name in options["inputs"]))
        results = results if len(outputs) > 1 else [results]
        return {name: _from_tvm(result, code) for (name, code), result in zip(outputs, results, strict=True)}

    return run


def _from_tvm(result: Any, code: int) -> Any:
    if isinstance(result, tvm.runtime.Tensor):
        return result.numpy()
    if isinstance(result, Sequence) and not isinstance(result, tuple):
        return [_from_tvm(item, code) for item in result]
    # What it computes from shapes arrives as Python's numbers, which have no width.
    return np.array(result, dtypes.BY_CODE.get(code, dtypes.INT64).numpy_type())
