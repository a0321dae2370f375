"""Runs the C backend's program, on this machine or under qemu-user."""

from __future__ import annotations

import functools
import subprocess
from pathlib import Path
from typing import Any

from checkmodel.backends import guards
from checkmodel.backends.changed_inputs import require_unchanged
from checkmodel.backends.program import Loaded, Remark
from checkmodel.system.files import naming
from checkmodel.system.host import describe_exit
from checkmodel.tensors import dtypes
from checkmodel.tensors.tensor import OpenFile, Stored, Tensor, Values
from checkmodel.values.errors import StageFailure


class _Model:
    def __init__(self, options: dict[str, Any], watch: guards.Watch | None = None) -> None:
        self._options, self._watch, self._folder = options, watch, Path(options["folder"])

    def run(self, inputs: Values) -> dict[str, Tensor]:
        source, target = self._folder / "inputs.raw", self._folder / "outputs.raw"
        given = {name: value for name in self._options["inputs"] if isinstance(value := inputs[name], Tensor)}
        with naming(source), source.open("wb") as stream:
            for value in given.values():
                stream.writelines(value.little_endian())
        target.unlink(missing_ok=True)
        command = [*self._options["command"], "model.bin", source.name, target.name]
        variables, descriptors = guards.surroundings(self._watch)
        if status := subprocess.run(command, cwd=self._folder, env=variables, pass_fds=descriptors).returncode:
            raise StageFailure(f"the compiled program {describe_exit(status)}", "crash" if status < 0 else "error")
        return self._read(OpenFile(target), given)

    def name_of(self, touch: guards.Touch) -> str | None:
        names: list[str] = [*self._options["inputs"], *(name for name, _, _ in self._options["outputs"])]
        return names[touch.port] if touch.port >= 0 else None

    def _read(self, file: OpenFile, given: dict[str, Tensor]) -> dict[str, Tensor]:
        outputs, left, offset = {}, {}, 0
        for name, code, shape in self._options["outputs"]:
            outputs[name] = Tensor(dtypes.of_code(code), tuple(shape), Stored.at(file, offset))
            offset += outputs[name].nbytes
        for name, value in given.items():
            left[name] = Tensor(value.dtype, value.shape, Stored.at(file, offset))
            offset += value.nbytes
        if offset != file.size:
            raise StageFailure(f"the compiled program wrote {file.size} bytes, not {offset}")
        for name, value in given.items():
            require_unchanged(name, value, left[name])
        return outputs


def load(options: dict[str, Any]) -> Loaded:
    if "guards" not in options:
        return Loaded(_Model(options).run)
    remarks: list[Remark] = []
    runs = guards.GuardedRuns(options["guards"], functools.partial(_Model, options), remarks)
    return Loaded(runs.run, remarks=remarks)
