"""Runs the C backend's program, on this machine or under qemu-user."""

from __future__ import annotations

import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

from checkmodel.system.files import naming
from checkmodel.system.host import describe_exit
from checkmodel.tensors import dtypes
from checkmodel.tensors.tensor import OpenFile, Stored, Tensor, Values
from checkmodel.values.errors import StageFailure


def load(options: dict[str, Any]) -> Callable[[Values], dict[str, Any]]:
    folder = Path(options["folder"])
    source, target = folder / "inputs.raw", folder / "outputs.raw"

    def run(inputs: Values) -> dict[str, Any]:
        with naming(source), source.open("wb") as stream:
            for name in options["inputs"]:
                value = inputs[name]
                assert isinstance(value, Tensor)
                stream.writelines(value.little_endian())
        target.unlink(missing_ok=True)
        status = subprocess.run([*options["command"], "model.bin", source.name, target.name], cwd=folder).returncode
        if status:
            raise StageFailure(f"the compiled program {describe_exit(status)}", "crash" if status < 0 else "error")
        outputs, file, offset = {}, OpenFile(target), 0
        for name, code, shape in options["outputs"]:
            outputs[name] = Tensor(dtypes.of_code(code), tuple(shape), Stored.at(file, offset))
            offset += outputs[name].nbytes
        if offset != file.size:
            raise StageFailure(f"the compiled program wrote {file.size} bytes of outputs, not {offset}")
        return outputs

    return run
