"""Workers that outlive the check that started them, so that the next test does not pay for their imports."""

import os

from checkmodel.execution.processes import Processes

_MOST_PARKED = 8
_OF_ONE_TEST = ("CHECKMODEL_CACHE_DIR", "PYTEST_CURRENT_TEST", "ONNX_MLIR_HOME")  # no loader reads these
_HUNTER = "checkmodel.hunt.worker.orders"  # which has a cache and workers of its own


def _environment():
    return {name: value for name, value in os.environ.items() if name not in _OF_ONE_TEST}


class WarmWorkers:
    def __init__(self):
        self._parked = []  # of (Python, loader, settings, environment), and the worker

    def lend(self, monkeypatch):
        """For one test, every `Processes` takes its workers from here, and parks the idle ones when it closes."""
        start, close, born_in = Processes._start_worker, Processes.close, {}

        def take(processes, program):
            wanted = (program.python, program.loader, program.process_settings, _environment())
            with processes._lock:
                processes.require_open()
                found = None if program.fresh_process else self._take(wanted)
                worker = found or start(processes, program)
                processes._alive.add(worker.child)
            born_in[worker.child] = wanted[-1]
            return worker

        def park(processes):
            with processes._lock:
                for (python, loader), idle in processes._idle.items():
                    while idle and loader != _HUNTER:
                        worker = idle.pop()
                        processes._alive.discard(worker.child)
                        self._parked.append(((python, loader, worker.settings, born_in.get(worker.child)), worker))
            close(processes)
            self.close(keep=_MOST_PARKED)

        monkeypatch.setattr(Processes, "_start_worker", take)
        monkeypatch.setattr(Processes, "close", park)
        monkeypatch.setattr(Processes, "warm_up_all", lambda processes, programs: None)

    def _take(self, wanted):
        entry = next((entry for entry in reversed(self._parked) if entry[0] == wanted), None)
        if entry:
            self._parked.remove(entry)
        return entry and entry[1]

    def close(self, keep=0):
        while len(self._parked) > keep:
            self._parked.pop(0)[1].child.close()
