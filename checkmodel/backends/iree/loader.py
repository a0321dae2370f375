"""Runs an IREE module on the CPU."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from checkmodel.tensors import dtypes
from checkmodel.tensors.tensor import Tensor, Values
from checkmodel.values.errors import StageFailure


def load(options: dict[str, Any]) -> Callable[[Values], dict[str, Any]]:
    runtime = importlib.import_module("iree.runtime")
    context = runtime.SystemContext(config=runtime.Config("local-task"))
    module = runtime.VmModule.copy_buffer(context.instance, Path(options["module"]).read_bytes())
    context.add_vm_module(module)
    function = context.modules[module.name][options["function"]]

    def run(inputs: Values) -> dict[str, Any]:
        arrays = []
        for name, value in inputs.items():
            if not isinstance(value, Tensor) or value.dtype.ml_name or value.dtype.kind == "string":
                raise StageFailure(f"IREE's Python runtime cannot take input {name!r}", unsupported=True)
            arrays.append(value.numpy())
        results = function(*arrays)
        results = results if isinstance(results, (tuple, list)) else [results]
        return {name: _typed(result, code) for (name, code), result in zip(options["outputs"], results, strict=True)}

    return run


def _typed(result: Any, code: int) -> Any:
    array = np.array(result.to_host())
    declared = dtypes.BY_CODE.get(code)
    # IREE's integers have no sign, so the model's declaration supplies it.
    if declared and array.dtype.kind in "iu" and declared.kind == "int" and declared.bits == 8 * array.itemsize:
        return array.view(declared.storage)
    return array
