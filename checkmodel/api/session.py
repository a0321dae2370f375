"""`Session`: two builds that stay loaded, for any number of checks and runs."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

from checkmodel.api.execute import execute, outputs_of
from checkmodel.api.reporting import case_of, run_and_report
from checkmodel.checking.checker import BUILD_FIELDS, Checker
from checkmodel.execution.processes import Processes
from checkmodel.execution.runner import Runner
from checkmodel.report import terminal
from checkmodel.system.cleanup import scratch_place
from checkmodel.system.outputs import require_writable
from checkmodel.tensors.tensor import to_python
from checkmodel.values import options
from checkmodel.values.case import Case
from checkmodel.values.errors import CheckFailed, UsageError, describe_os_error
from checkmodel.values.results import Result

_RUN_FIELDS = (*BUILD_FIELDS, "golden", "cast_io", "check_memory")


class Session:
    """Build and load both sides once. It takes the arguments of `check`, which become the defaults of its checks.

    A side that does not compile is the result of each check, as it is with `check`.
    """

    def __init__(self, model: Any, ref: Any = None, test: Any = None, extra: Any = None, **settings: Any) -> None:
        self._settings = _by_field({"model": model, "ref": ref, "test": test, "extra": extra, **settings})
        case = case_of(self._settings)
        if case.form != "static":
            raise UsageError(f"the {case.form} form makes a model for each check, so it needs `check` and no Session")
        self._turn, stack = threading.RLock(), contextlib.ExitStack()
        self._finish = weakref.finalize(self, stack.close)
        with self._in_use(), contextlib.ExitStack() as opened:
            require_writable(outputs_of(case), case.paths_read)
            scratch = opened.enter_context(scratch_place())
            self._runner = Runner(opened.enter_context(Processes(echo=case.log_level == "debug")))
            self._checker = opened.enter_context(Checker(case, self._runner, scratch, stays_loaded=True))
            self._checker.load()
            stack.push(opened.pop_all())

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End its processes, and remove its temporary files."""
        self._finish()

    def check(self, **settings: Any) -> Result:
        """One check of the two builds. It takes the keywords of `check` that do not change a build."""
        own = _by_field(settings)

        def run(case: Case) -> Result:
            if fixed := [field for field in own if field in BUILD_FIELDS]:
                raise UsageError(f"{fixed[0]} would change the builds, so give it to a new Session")
            with self._in_use():
                return execute(case, self._runner, checker=self._checker)

        return run_and_report(self._settings | own, run)

    def run(self, inputs: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """The reference's and the test's outputs for one sample, by name. A side that fails raises CheckFailed."""
        if inputs is None:
            raise UsageError("run needs a sample: a dict or a list of arrays, or a path")
        golden = self._settings.get("golden")
        if self._settings.get("skip_ref") or not (golden is None or callable(golden)):
            raise UsageError("run needs a reference that computes, and this Session's outputs are stored; use `check`")
        settings = {field: value for field, value in self._settings.items() if field in _RUN_FIELDS}
        with self._in_use(), scratch_place() as scratch:
            result, _, evidence, _ = self._checker.check(case_of(settings | {"inputs": inputs}), scratch)
        if result.failure or evidence is None:
            raise CheckFailed(terminal.render(result))
        if evidence.ran.batch.start or len(evidence.ran.batch.trials) > 1:
            raise UsageError("run takes one sample, and these inputs are several; `check` takes a data set")
        reference, test = (
            {name: to_python(value) for name, value in side.outputs[0].items()}
            for side in (evidence.ran.reference, evidence.ran.test)
        )
        return reference, test

    @contextlib.contextmanager
    def _in_use(self) -> Iterator[None]:
        with self._turn:
            if not self._finish.alive:
                raise UsageError("this Session is closed")
            try:
                yield
            except OSError as error:
                raise UsageError(describe_os_error(error)) from error
            except KeyboardInterrupt:
                self.close()  # a side may still be running, and may never end
                raise


def _by_field(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Without those that were not given, and in one spelling, so that a check's keyword replaces the session's."""
    return {options.find(key).field: value for key, value in settings.items() if value is not None}
