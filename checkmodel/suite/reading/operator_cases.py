"""ONNX's own operator cases, written out in its test-data layout. As a program, this writes them."""

from __future__ import annotations

import json
import shutil
import sys
import warnings
from pathlib import Path
from typing import Any

from checkmodel.execution.cache import Cache
from checkmodel.execution.processes import Processes
from checkmodel.graph.signature import port_of
from checkmodel.system.files import locked
from checkmodel.system.packages import package_version
from checkmodel.tensors import layout, pb_files
from checkmodel.tensors.protos import pb
from checkmodel.tensors.tensor import Value, to_value
from checkmodel.values.errors import StageFailure, UsageError

_TIMEOUT = 3600


def operator_folder(cache: Cache, processes: Processes) -> Path:
    """The onnx package builds its cases in code, which takes a while, so they are kept."""
    root = cache.keepsakes("operator-cases", 0o777)
    folder = root / f"onnx-{package_version('onnx')}"
    with locked(root):
        if not folder.is_dir():
            staged = root / "staged"
            shutil.rmtree(staged, ignore_errors=True)
            staged.mkdir()
            try:
                command = [sys.executable, "-m", __name__, str(staged)]
                processes.run_tool(command, "building ONNX's operator cases", "suite", _TIMEOUT, root)
            except StageFailure as failure:
                raise UsageError(f"{failure.message.splitlines()[0]}: {failure.message.splitlines()[-1]}") from None
            staged.rename(folder)
    return folder


def _value(item: Any) -> Value:
    if isinstance(item, list):
        return [_value(inner) for inner in item]
    return pb_files.from_proto(item) if isinstance(item, pb.TensorProto) else to_value(item)


def _write_all(root: Path) -> None:
    from onnx.backend.test.case import node

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases: list[Any] = node.collect_testcases(None)
    for case in cases:
        (folder := root / case.name).mkdir(exist_ok=True)
        (folder / "model.onnx").write_bytes(case.model.SerializeToString())
        (folder / layout.ONNX_TOLERANCES).write_text(json.dumps({"rtol": case.rtol, "atol": case.atol}))
        for number, (inputs, outputs) in enumerate(case.data_sets):
            (data := folder / f"test_data_set_{number}").mkdir(exist_ok=True)
            for role, items in (("input", inputs), ("output", outputs)):
                for position, (info, item) in enumerate(zip(getattr(case.model.graph, role), items, strict=False)):
                    optional = port_of(info).containers[:1] == ("optional",)
                    pb_files.write(data / f"{role}_{position}.pb", info.name, _value(item), optional)


if __name__ == "__main__":
    _write_all(Path(sys.argv[1]))
