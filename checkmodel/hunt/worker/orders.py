"""A worker: a child process that searches or examines on the coordinator's orders, on this machine or another.

It is a loader, so the runner's own worker serves it. Generating and judging are Python's work, which threads
could not spread over several cores.
"""

from __future__ import annotations

import contextlib
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from checkmodel.checking.checker import check_case
from checkmodel.checking.plan.backends import SideFailed
from checkmodel.checking.plan.setup import Setup, set_up
from checkmodel.checking.warnings import side_warnings
from checkmodel.execution.cache import Cache
from checkmodel.execution.processes import Processes
from checkmodel.execution.runner import Runner
from checkmodel.hunt.generator.building import build
from checkmodel.hunt.generator.sketch import sketch_of
from checkmodel.hunt.messages import Corpus, Search, Survey
from checkmodel.hunt.worker.examining import examine
from checkmodel.hunt.worker.screening import Screen
from checkmodel.hunt.worker.searching import Memory, Searcher
from checkmodel.system import limits
from checkmodel.system.cleanup import scratch_folder
from checkmodel.values import options
from checkmodel.values.errors import UsageError
from checkmodel.values.results import Doubt, from_plain, to_plain
from checkmodel.values.terms import NOT_QUANTISED

_PLAIN_MODEL = "plain (float[4,4] x, float[4,4] w) => (y) { y = Add(x, w) }"
_RENEWAL_SECONDS = 300
_QUICK_TIMEOUT, _SLOW_TIMEOUT = 10.0, 120.0
_OF_THE_SIDES = ("backend-assumed", "option-unused")
_OF_THE_MODEL = ("beyond-rounding", "compiler-warning", "nan", NOT_QUANTISED, "not-saved", "simulated", "vacuous")


class _Resources:
    """The workers and the cache of builds. Both grow, so they are replaced every few minutes."""

    def __init__(self) -> None:
        self._stack, self._since = contextlib.ExitStack(), time.monotonic()
        folder = self._stack.enter_context(scratch_folder())
        self.runner = Runner(self._stack.enter_context(Processes()), shared_cache=Cache(folder))
        self.memory = Memory()

    def renewed(self) -> _Resources:
        if time.monotonic() < self._since + _RENEWAL_SECONDS:
            return self
        self._stack.close()
        return _Resources()


_resources: _Resources | None = None


def describe(order: dict[str, Any]) -> Any:
    global _resources
    if _resources is None:
        limits.confine(limits.HUNT_BYTES.value)
    _resources = _resources.renewed() if _resources else _Resources()
    runner = _resources.runner
    if order["relays"]:
        runner.processes.hosts.relay_paths = order["relays"]
    runner.deadline = time.monotonic() + order["seconds"]
    corpus = from_plain(Corpus, order["corpus"])
    with scratch_folder() as scratch:
        setup = _set_up(order["sides"], runner, scratch)
        screen = Screen(setup)
        if "search" in order:
            return to_plain(Searcher(screen, corpus, from_plain(Search, order["search"]), _resources.memory).run())
        if "examine" in order:
            return to_plain(examine(screen, corpus, order["examine"], order.get("lookalikes", {})))
        return to_plain(_survey(screen))


def _set_up(fields: dict[str, Any], runner: Runner, scratch: Path) -> Setup:
    """With the backends named, so that `auto` cannot turn to a simulation for some of the models."""
    given = {field: options.OPTIONS[field].read(value) for field, value in fields.items()}
    case = options.make_case({**given, "model": build(sketch_of(_PLAIN_MODEL), 0).proto, "no_cache": True})
    try:
        setup = set_up(case, runner, scratch)
    except SideFailed as error:
        raise UsageError(f"the {error.failure.side} side cannot start: {error.failure.message}") from None
    reference, test = setup.backends.by_role().values()
    if reference.shape_information or test.shape_information:
        raise UsageError("a hunt makes its own models, so the flags cannot fix the shapes of their inputs")
    timeout = given.get("timeout", _SLOW_TIMEOUT if reference.has_builds or test.has_builds else _QUICK_TIMEOUT)
    return replace(setup, case=replace(case, ref_backend=reference.name, test_backend=test.name, timeout=timeout))


def _survey(screen: Screen) -> Survey:
    """A check of a plain model refuses bad flags, and says what each side is."""
    case = replace(screen.setup.case, trials=1, check_memory=screen.is_guarded)
    result = check_case(case, screen.runner, screen.setup.scratch / "survey").result
    assert result.reference and result.test
    reference, test = (
        replace(side, accelerator=None, timing=None, cached=False, precision={})
        for side in (result.reference, result.test)
    )
    warnings = [*screen.setup.backends.warnings, *(item for item in result.warnings if item.code not in _OF_THE_MODEL)]
    warnings += [
        item for side in (screen.reference, screen.test) for item in side.warnings if item.code == NOT_QUANTISED
    ]
    warnings += [*side_warnings("reference", reference), *side_warnings("test", test)]
    return Survey(
        reference,
        test,
        list(dict.fromkeys(warnings)),
        screen.is_slow,
        screen.has_device,
        screen.has_8_bits,
        screen.quantises,
        [own.message for own in warnings if isinstance(own, Doubt) and own.code in _OF_THE_SIDES],
    )
