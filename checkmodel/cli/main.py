"""The entry point: picks the command, and turns every way of ending into an exit code."""

from __future__ import annotations

import contextlib
import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from checkmodel.cli import interrupts
from checkmodel.values.errors import describe_error
from checkmodel.values.text import printable

_COMMANDS = {
    "compare": "check:compare",
    "suite": "suites:suite",
    "report": "suites:report",
    "backends": "inventory:backends",
    "cache": "inventory:cache",
}


def main(arguments: Sequence[str]) -> int:
    named = bool(arguments) and arguments[0] in _COMMANDS
    module, function = (_COMMANDS[arguments[0]] if named else "check:check").split(":")
    try:
        with interrupts.undisguised():
            code: int = getattr(importlib.import_module(f"checkmodel.cli.{module}"), function)(arguments[named:])
        sys.stdout.flush()
    except KeyboardInterrupt as interrupt:
        return _fail("interrupted", 128 + getattr(interrupt, "signal", signal.SIGINT))
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return 128 + signal.SIGPIPE
    except Exception as error:
        if (message := describe_error(error)) is not None:
            return _fail(message, 2)
        import traceback

        traceback.print_exc()
        return _fail("this is a bug in checkmodel, not in the model; please report it", 70)
    return code


def _fail(message: str, code: int) -> int:
    with contextlib.suppress(OSError):
        print(f"checkmodel: error: {printable(message)}", file=sys.stderr)
    return code


def run() -> NoReturn:
    interrupts.install()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace", line_buffering=True)
    code = main(sys.argv[1:])
    try:
        sys.stdout.flush()
    except OSError:  # already reported, and Python would replace the exit code with its own
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    sys.exit(code)
