"""One connection to another machine, through the system's ssh, with the agent started at its far end."""

from __future__ import annotations

import json
import math
import os
import shlex
import threading
from pathlib import Path
from typing import Any

from checkmodel.execution.remote import bundle, channels
from checkmodel.execution.remote.channels import Channel, Multiplexer
from checkmodel.system.background import Background
from checkmodel.system.child import Child, Log
from checkmodel.values.case import Address
from checkmodel.values.errors import HostError

# No terminal, no prompt, and nothing forwarded. Keys, known hosts and the way there are the user's own settings.
_OPTIONS = ("-T", "-a", "-x", "-o", "BatchMode=yes", "-o", "ClearAllForwardings=yes", "-o", "RemoteCommand=none")
_BOOTSTRAP, _MARK = Path(__file__).with_name("bootstrap.py"), b"checkmodel-greeting "
_SECONDS_TO_CLEAN_UP = 3
_SSH_FAILED = 255
_ADVICE = {
    "Host key verification failed": "connect once with ssh itself, to check its key",
    "Permission denied (": "checkmodel answers no prompt, so use a key, ssh-agent or a ControlMaster",
}


def _command(address: Address, source_bytes: int) -> list[str]:
    """The far machine's login shell reads the last word, and starts in the home folder."""
    python = "./" + address.python[2:] if address.python.startswith("~/") else address.python
    there = shlex.join([python, "-c", f"import sys; exec(sys.stdin.buffer.read({source_bytes}))"])
    own = os.environ.get("CHECKMODEL_SSH")
    return [*(["/bin/sh", "-c", f'{own} "$@"', own] if own else ["ssh"]), *_OPTIONS, "--", address.host, there]


class Connection:
    """It connects in the background. Only `channel` waits for that."""

    def __init__(self, address: Address, greeting: dict[str, Any], log: Log) -> None:
        self._address, self._log = address, log
        source = _BOOTSTRAP.read_bytes()
        self._child = Child(_command(address, len(source)), True, {})
        self._multiplexer: Multiplexer | None = None
        self._logging: Background[None] | None = None
        self._is_overdue = self._was_asked = False
        # Not on that thread, which would wait for the interpreter's lock after each file that it hashes.
        first = source + json.dumps({**greeting, "digest": bundle.digest()}).encode() + b"\n"
        self._opening = Background(lambda: self._open(first))

    def channel(self) -> Channel:
        self._was_asked = True
        return self._opening.result().open()

    @property
    def was_made(self) -> bool:
        return self._multiplexer is not None

    @property
    def is_over(self) -> bool:
        """One that could not be made lasts until somebody has been told why."""
        if self._multiplexer:
            return self._multiplexer.ended.is_set()
        return self._was_asked and not self._opening.is_alive()

    def loss(self) -> HostError:
        if self._multiplexer and self._multiplexer.fell_silent:
            cause = f"it has not answered for {channels.SILENCE_SECONDS} s"
        else:
            cause = self._last_words() if self._logging and self._logging.is_done_within(1) else ""
        return HostError(self._address.host, f"the connection was lost{': ' * bool(cause)}{cause}")

    def close(self) -> None:
        """The agent gets a moment to end its children and remove its files. It does that without us too."""
        if multiplexer := self._multiplexer:
            Background(lambda: multiplexer.hang_up(self._child.close_input))
            multiplexer.ended.wait(_SECONDS_TO_CLEAN_UP)
        self._child.kill()
        Background(self._release)

    def _release(self) -> None:
        self._opening.join()
        if self._multiplexer and self._logging:
            self._multiplexer.wait()
            self._logging.join()
        self._child.close()

    def _open(self, first: bytes) -> Multiplexer:
        child = self._child
        if self._exchange(first) == "send":
            archive = bundle.archive()
            self._exchange(b"%d\n" % len(archive) + archive)
        assert child.process.stdin and child.process.stdout
        self._logging = Background(self._keep_log)
        self._multiplexer = Multiplexer(child.process.stdout.fileno(), child.process.stdin.fileno(), child.kill)
        return self._multiplexer

    def _exchange(self, data: bytes) -> object:
        """Returns the bootstrap's state. A login script may print anything before that."""
        alarm = threading.Timer(channels.SILENCE_SECONDS, self._give_up)
        alarm.daemon = True
        alarm.start()
        try:
            self._child.write(data)
            while (line := self._child.read_line(self._log, math.inf)) is not None:
                if line.startswith(_MARK):
                    return self._state_in(line.removeprefix(_MARK))
        finally:
            alarm.cancel()
        raise HostError(self._address.host, self._why_it_ended())

    def _state_in(self, line: bytes) -> object:
        try:
            answer = dict(json.loads(line))
        except (ValueError, TypeError):
            answer = {}
        if "state" not in answer:
            raise HostError(self._address.host, str(answer.get("error", "its greeting makes no sense")))
        return answer["state"]

    def _give_up(self) -> None:
        self._is_overdue = True
        self._child.kill()

    def _why_it_ended(self) -> str:
        status, words = self._child.process.returncode, self._last_words()
        if self._is_overdue:
            return f"cannot connect: no answer in {channels.SILENCE_SECONDS} s"
        if status == _SSH_FAILED:
            advice = "".join(f"; {text}" for sign, text in _ADVICE.items() if sign in words)
            return f"cannot connect: {words.rstrip('.') or 'ssh failed'}{advice}"
        cause = words or f"it ended with code {status}"
        return f"ssh did not start {self._address.python}, which --host-python chooses: {cause}"

    def _last_words(self) -> str:
        return " ".join(map(str.strip, self._log.text().strip().splitlines()[-2:]))[-400:]

    def _keep_log(self) -> None:
        assert self._child.process.stderr
        while data := self._child.process.stderr.read(2**16):
            self._log.add(data)
