"""The worker's loop: a JSON request on each line of standard input, and JSON replies on standard output.

A loader is a module with `load(options)`, which returns a function from inputs to outputs, and perhaps
`describe(options)`, which returns JSON.

A request with a `loader` loads a program, or with `describe` only asks about it. One with `inputs` runs the program
that is loaded. That stays loaded for the next request only if this one says `keep`, and does not fail.

One with `state` has the worker hold on to those outputs, and may name them in the place of inputs. A worker that lacks
them answers null.
"""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import gc
import importlib
import json
import os
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from checkmodel.backends.changed_inputs import require_unchanged
from checkmodel.backends.program import Loaded
from checkmodel.tensors import wire
from checkmodel.tensors.growing import replaces_the_state, shortened
from checkmodel.tensors.tensor import Tensor, Value, Values, tensors_in, to_value, values_digest
from checkmodel.values.errors import StageFailure, UsageError, describe_os_error, is_of_the_machine

Reply = Callable[[dict[str, Any]], None]

_LIBC = ctypes.CDLL(None)


def serve(preload: list[str]) -> None:
    requests = os.fdopen(os.dup(0))
    replies = os.fdopen(os.dup(1), "w")
    # Native code prints and reads freely, and must do neither on the protocol's streams.
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for name in preload:
        with contextlib.suppress(Exception):  # the first request reports it
            importlib.import_module(name)
    gc.freeze()
    gc.enable()

    def reply(message: dict[str, Any]) -> None:
        sys.stdout.flush()
        replies.write("\n" + json.dumps({"checkmodel": message}) + "\n")
        replies.flush()

    program: _Program | None = None
    for line in requests:
        request = json.loads(line)
        try:
            if request.get("describe"):
                answer = {"done": importlib.import_module(request["loader"]).describe(request["options"])}
            else:
                program = _Program(request) if "loader" in request else program
                answer = {"done": program.run(request, reply) if program and "inputs" in request else None}
            if not request["keep"]:
                program = None  # before the reply, since a build may crash when it is freed
            reply(answer)
        except Exception as error:
            program = None
            reply(_explain(error))


class _Program:
    def __init__(self, request: dict[str, Any]) -> None:
        loader = importlib.import_module(request["loader"])
        started = time.perf_counter()
        loaded = loader.load(request["options"])
        self._loaded = loaded if isinstance(loaded, Loaded) else Loaded(loaded)
        self._load_seconds = time.perf_counter() - started
        self._held: dict[int, Values] = {}  # by input set
        if trim := getattr(_LIBC, "malloc_trim", None):  # glibc would keep the copy of the weights that loading made
            trim(0)

    def run(self, request: dict[str, Any], reply: Reply) -> dict[str, Any] | None:
        loaded, sets = self._loaded, wire.read(Path(request["inputs"]), request["message"])
        state, trials, fed = json.loads(Path(request["state"]).read_bytes()) if "state" in request else ([], [], [])
        held = [self._held.setdefault(trial, {}) for trial in trials]
        for inputs, own, names in zip(sets, held, fed, strict=False):
            if not own.keys() >= set(names.values()):
                return None
            inputs.update({name: own[output] for name, output in names.items()})
        runs = _Runs(loaded, request, reply)
        started = time.perf_counter()
        message = wire.write(Path(request["outputs"]), runs.results(sets, state, held), as_message=True)
        placement = None
        if loaded.device:
            lists = (loaded.nodes_on, loaded.nodes_off, loaded.quantised)
            placement = [str(loaded.device), *(list(map(str, nodes)) for nodes in lists)]
        return {
            "placement": placement,
            "remarks": list(runs.remarks),
            "errors": runs.errors,
            "written": runs.written,
            "timing": [self._load_seconds, runs.seconds],
            "seconds": time.perf_counter() - started,
            "message": message,
        }


class _Runs:
    def __init__(self, loaded: Loaded, request: dict[str, Any], reply: Reply) -> None:
        self._loaded, self._request, self._reply = loaded, request, reply
        self.remarks: dict[tuple[int, str, str, bool], None] = {}  # each with its input set
        self.errors: list[tuple[int, str]] = []
        self.written: list[tuple[int, int]] = []  # the input set and the run that each result is from
        self.seconds: list[float] = []  # of the first set's runs

    def results(self, sets: list[Values], state: list[str], held: list[Values]) -> Iterator[Values]:
        """Of each set's first run, and of each later run that gives something new."""
        runs = self._request["runs"]
        for position, inputs in enumerate(sets):
            seen, before = set(), dict(held[position]) if state else {}
            for number in range(runs):
                outputs = self._once(position, inputs)
                for name in state if number == 0 else ():
                    if isinstance(value := outputs.get(name), Tensor) and replaces_the_state(value):
                        held[position][name] = _in_memory(value)  # a runtime may write there again
                if (digest := values_digest([outputs]) if runs > 1 else "") not in seen:
                    seen.add(digest)
                    self.written.append((position, number))
                    yield shortened(outputs, before)

    def _once(self, position: int, inputs: Values) -> Values:
        self._reply({"stage": "run"})
        try:
            lent = {name: _in_memory(value) for name, value in inputs.items()}
            held = {name: list(tensors_in(value)) for name, value in lent.items()}  # a loader may empty its containers
            started = time.perf_counter()
            outputs = self._loaded.run(lent)
            if position == 0:
                self.seconds.append(time.perf_counter() - started)
            for name, tensors in held.items():
                for given, now in zip(tensors_in(inputs[name]), tensors, strict=True):
                    require_unchanged(name, given, now)
            return _as_values(outputs)
        except Exception as error:
            failure = _explain(error).get("failure")  # a memory fault is none of the inputs' doing
            if not self._request["keep_going"] or not failure:
                raise
            self.errors.append((position, failure[0]))
            return {}
        finally:
            while self._loaded.remarks:
                code, message, is_doubt = self._loaded.remarks.pop(0)
                self.remarks[position, str(code), str(message), bool(is_doubt)] = None


def _in_memory(value: Value) -> Value:
    """Each run gets its own copy, which is then held against the request's. Reading it must not count as running."""
    if isinstance(value, list):
        return [_in_memory(item) for item in value]
    if isinstance(value, dict):
        return {key: _in_memory(item) for key, item in value.items()}
    return value and Tensor(value.dtype, value.shape, value.copied())


def _as_values(outputs: Mapping[str, Any]) -> Values:
    try:
        return {name: to_value(value) for name, value in outputs.items()}
    except UsageError as error:  # which it would be, had a user given them
        raise StageFailure(f"the loader returned something that is no ONNX value: {error}") from None


def _explain(error: Exception) -> dict[str, Any]:
    if isinstance(error, UsageError):
        return {"usage": str(error)}
    if isinstance(error, OSError) and is_of_the_machine(error):
        return {"machine": describe_os_error(error)}
    if isinstance(error, StageFailure) and error.memory:
        return {"memory": dataclasses.asdict(error.memory), "message": error.message}
    if isinstance(error, StageFailure):
        return {"failure": [error.message, error.symptom, error.unsupported]}
    if isinstance(error, MemoryError):
        return {"failure": [f"out of memory: {error}", "error", False]}
    message = "".join(traceback.format_exception_only(type(error), error)).strip()
    if error.__cause__:
        message += f" (caused by {type(error.__cause__).__name__}: {error.__cause__})"
    return {"failure": [message[-20000:], "error", isinstance(error, NotImplementedError)]}
