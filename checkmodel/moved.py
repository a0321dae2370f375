"""Version 0.1's names for the modules that plug-ins had to import, since it did not export every type of its seam."""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any

_NOW_IN = {
    "checkmodel.errors": ("values.errors",),
    "checkmodel.ports": ("values.ports",),
    "checkmodel.results": ("values.results", "values.terms"),
    "checkmodel.spec": ("values.case", "values.terms"),
    "checkmodel.backends.base": ("backends.api", "system.packages"),
    "checkmodel.worker": (),
    "checkmodel.worker.onnx_mlir": ("backends.onnx_mlir.loader",),
    "checkmodel.worker.ort": ("backends.ort.loader",),
    "checkmodel.worker.reference": ("backends.reference.loader",),
}


class _Importer:
    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader, is_package=not _NOW_IN[name]) if name in _NOW_IN else None

    def create_module(self, _: object) -> None:
        """An ordinary one."""

    def exec_module(self, module: ModuleType) -> None:
        for home in _NOW_IN[module.__name__]:
            contents = vars(importlib.import_module(f"checkmodel.{home}"))
            vars(module).update({name: value for name, value in contents.items() if not name.startswith("__")})


def install() -> None:
    sys.meta_path.append(_Importer())
