"""Starts a worker by path, so that any Python with NumPy and a backend's runtime can be one."""

import gc
import importlib.util
import sys
from pathlib import Path


def main() -> None:
    gc.disable()  # until `serve` has done its imports, which leave no garbage
    # Only this package is taken from the parent's install: its other packages must not shadow this Python's.
    package = Path(__file__).resolve().parent.parent
    sys.path[:] = [entry for entry in sys.path if entry != str(package / "execution")]
    spec = importlib.util.spec_from_file_location("checkmodel", package / "__init__.py")
    assert spec and spec.loader
    sys.modules["checkmodel"] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    importlib.import_module("checkmodel.execution.worker").serve(sys.argv[1:])


if __name__ == "__main__":
    main()
