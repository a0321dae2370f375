"""What passes between a backend and its loader. This imports nothing heavy, so workers can start early."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple


@dataclass(frozen=True)
class Program:
    """A compiled model: the module that loads it in a child process, and what to tell that module."""

    loader: str
    options: Mapping[str, Any] = field(default_factory=dict)  # they travel as JSON
    python: str | None = None  # the interpreter to run the loader; None for checkmodel's own
    fresh_process: bool = True  # False lets one child serve many programs
    process_settings: str = ""  # what a runtime may fix for a whole process: only programs that agree share one
    computes_with_numpy: bool = False  # otherwise the child starts no BLAS threads, which is quicker
    variables: Mapping[str, str] = field(default_factory=dict)  # added to the environment of a fresh process


class Remark(NamedTuple):
    """A warning about one run."""

    code: str
    message: str
    is_doubt: bool = False  # whether outputs that agree then prove nothing


class Loaded(NamedTuple):
    """What a loader's `load` returns, instead of `run` alone, if it has more to tell. Runs may change the lists."""

    run: Callable[[dict[str, Any]], Mapping[str, Any]]
    device: str = ""  # if only loading shows where the nodes were placed
    nodes_on: Sequence[str] = ()
    nodes_off: Sequence[str] = ()
    quantised: Sequence[str] = ()  # of `nodes_on`, those that multiply in 8 bits
    remarks: list[Remark] | None = None  # a run appends its own, and the worker takes them out
