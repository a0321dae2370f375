"""The agent's process, on the other machine. It listens and starts workers before it imports anything heavy."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import os
import shutil
import sys
import threading
from pathlib import Path
from typing import Any, NoReturn

from checkmodel.backends.program import Program
from checkmodel.execution.processes import Processes
from checkmodel.execution.remote.bundle import LENT
from checkmodel.execution.remote.channels import Channel, Multiplexer
from checkmodel.system import cleanup, limits
from checkmodel.system.imports import quick_imports


class _Relayed:
    """For -l debug: ssh carries standard error to the caller, which makes it safe to show."""

    def write(self, label: str, data: bytes) -> bytes:
        with contextlib.suppress(OSError):
            os.write(2, data)
        return b""

    def close(self) -> None:
        """Standard error stays open."""


def _lend_onnx() -> None:
    """Only its protobuf classes. Children see none of this."""
    sys.path.insert(0, str(Path(__file__).parents[3] / LENT))
    for name in [name for name in sys.modules if name.partition(".")[0] == "google"]:  # from a .pth file
        del sys.modules[name]
    importlib.import_module("onnx")


def main(greeting: dict[str, Any], folder: Path) -> NoReturn:
    reading, writing = os.dup(0), os.dup(1)
    os.dup2(2, 1)  # a plug-in may print
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    if greeting["memory_limit"]:
        limits.confine(greeting["memory_limit"])
    processes, home, is_ready = Processes(_Relayed() if greeting["echo"] else False), Path.cwd(), threading.Event()

    def serve(channel: Channel) -> None:
        is_ready.wait()
        agent.serve(channel)

    def leave() -> NoReturn:
        """Without waiting for any thread. What one still writes goes when this process has ended."""
        processes.close()
        shutil.rmtree(working.parent, ignore_errors=True)
        os._exit(0)

    with cleanup.scratch_folder() as working:
        os.chdir(working)
        multiplexer = Multiplexer(reading, writing, leave, serve)
        processes.warm_up_all([Program(loader) for loader in greeting["loaders"]])
        has_onnx = importlib.util.find_spec("onnx") is not None
        with quick_imports():
            if not has_onnx:
                _lend_onnx()
            from checkmodel.execution.remote.agent import Agent
        agent = Agent(processes, folder, home, has_onnx)
        is_ready.set()
        multiplexer.wait()
        leave()
