"""The entry point: picks the command, and turns every way of ending into an exit code."""

from __future__ import annotations

import gc
import importlib
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from checkmodel.cli import interrupts, streams
from checkmodel.system.imports import quick_imports
from checkmodel.values.errors import describe_error
from checkmodel.values.terms import BISECT_CODES
from checkmodel.values.text import printable

_COMMANDS = {
    "compare": "check:compare",
    "suite": "suites:suite",
    "hunt": "hunt:hunt",
    "report": "suites:report",
    "backends": "inventory:backends",
    "cache": "inventory:cache",
}


def main(arguments: Sequence[str]) -> int:
    named = _COMMANDS.get(arguments[0]) if arguments else None
    module, function = (named or "check:check").split(":")
    # git would take any other code of an error for a bad commit.
    skip = BISECT_CODES["skip"] if any(word.partition("=")[0] == "--bisect-for" for word in arguments) else 0
    try:
        with interrupts.undisguised():
            with quick_imports():
                command = getattr(importlib.import_module(f"checkmodel.cli.{module}"), function)
            code: int = command(arguments[1:] if named else arguments)
    except KeyboardInterrupt as interrupt:
        return _fail("interrupted", 128 + getattr(interrupt, "signal", signal.SIGINT))
    except Exception as error:
        if (message := describe_error(error)) is not None:
            return _fail(message, skip or 2)
        import traceback

        traceback.print_exc()
        return _fail("this is a bug in checkmodel, not in the model; please report it", skip or 70)
    if lost := streams.lost_output():
        return _fail(f"standard output: {lost.strerror}", code or skip or 2)
    return code


def _fail(message: str, code: int) -> int:
    print(f"checkmodel: error: {printable(message)}", file=sys.stderr)
    return code


def run() -> NoReturn:
    interrupts.install()
    streams.install()
    code = main(sys.argv[1:])
    gc.freeze()  # the collections at exit would only free memory, and take a twentieth of a quick check's time
    sys.exit(code)
