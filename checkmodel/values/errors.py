"""The errors that reach users as one line."""

from __future__ import annotations

import errno

TYPE_CHECKING = False
if TYPE_CHECKING:
    from checkmodel.values.memory import MemoryFault
    from checkmodel.values.results import Result
    from checkmodel.values.terms import Symptom


class UsageError(ValueError):
    """Bad command line, config, model or data file, or a missing backend: exit code 2."""


class HostError(OSError):
    """Another machine is out of reach or out of room. That says nothing of a model, a flag or a compiler."""

    def __init__(self, host: str, cause: str) -> None:
        super().__init__(f"{host}: {cause}")


class CheckFailed(AssertionError):
    """A check that did not pass. Its text is the report."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, or a signal that asks the process to end."""

    def __init__(self, signal: int, result: Result | None = None) -> None:
        self.signal, self.result = signal, result  # of the input sets that were finished


class Cancelled(BaseException):
    """The run was stopped from another thread. Like KeyboardInterrupt, it is no error."""


class StageFailure(Exception):
    """A model did not compile, load or run. That is a result of the check, not an error in it.

    `message` is what users see. `Backend.read_failure` judges by the rest: the `tool` that failed with its
    `exit_code` and its whole `output`, or, where a loader raised an exception, that exception's text as `output`.
    """

    def __init__(
        self,
        message: str,
        symptom: Symptom = "error",
        unsupported: bool = False,
        *,
        tool: str | None = None,
        exit_code: int | None = None,
        output: str = "",
        memory: MemoryFault | None = None,
    ) -> None:
        super().__init__(message)
        self.message = str(message)
        self.symptom: Symptom = "memory" if memory else symptom if symptom in ("crash", "timeout") else "error"
        self.unsupported = bool(unsupported) and self.symptom == "error"  # a crash is never the model's fault
        self.tool, self.exit_code, self.output, self.memory = tool, exit_code, output, memory


def is_of_the_machine(error: BaseException) -> bool:
    """Whoever met it, such as a plug-in or a loader, is not to blame."""
    is_out_of_room = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    return is_out_of_room or isinstance(error, HostError)


def describe_os_error(error: OSError) -> str:
    cause = error.strerror or str(error)
    path = error.filename2 or error.filename
    return f"{path}: {cause}" if path else cause


def describe_error(error: BaseException) -> str | None:
    """The one line for an error that users can meet; None for a bug in checkmodel."""
    if isinstance(error, UsageError):
        return str(error)
    if isinstance(error, OSError):
        return describe_os_error(error)
    if isinstance(error, MemoryError):
        return f"out of memory: {error}"
    return "interrupted" if isinstance(error, KeyboardInterrupt) else None
