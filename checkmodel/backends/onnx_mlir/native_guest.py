"""A guest for this machine: a small program that loads the compiled library, so that guards.c can be its allocator."""

from __future__ import annotations

import os
import shutil
import sys
from pathlib import Path
from typing import Any

from checkmodel.backends import cross, guards
from checkmodel.backends.api import Job
from checkmodel.backends.onnx_mlir.emulation import linking
from checkmodel.system import host, probes
from checkmodel.values.errors import StageFailure, UsageError

NO_COMPILER = "guard pages need a C compiler for this machine: apt-get install gcc libc6-dev"
_FLAGS = ("-DWITH_LIBRARY", "-DGUARD_WHOLE_PROCESS", "-fno-builtin", "-rdynamic", f"-I{guards.SOURCE.parent}")


def find_compiler() -> str | None:
    found = filter(None, map(shutil.which, (os.environ.get("CC") or "cc", "cc", "gcc", "clang")))
    return next((compiler for compiler in found if cross.machine_of(compiler) == host.arch()), None)


def image_of(job: Job, library: str) -> dict[str, Any]:
    if (compiler := find_compiler()) is None:
        raise UsageError(NO_COMPILER)

    def build(folder: Path) -> None:
        try:
            job.run([compiler, *_FLAGS, str(linking.GUEST_SOURCE), "-ldl", "-o", str(folder / "guest")])
        except StageFailure as failure:
            if failure.symptom == "timeout":
                raise
            # That says nothing of the model or of onnx-mlir.
            cause = next((line for line in failure.message.splitlines() if "error" in line), failure.message)
            raise UsageError(f"{compiler} cannot build the guard pages' program: {cause.splitlines()[0]}") from None

    key = ["native guest", host.arch(), compiler, probes.answer(compiler, "--version")]
    folder, _ = job.cached(key, build, for_any_model=True)
    return {"command": [str(folder / "guest"), library], "byte_order": ">" if sys.byteorder == "big" else "<"}
