"""A run's connections: one to each machine, and a new one if that is lost."""

from __future__ import annotations

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence

from checkmodel.execution.remote.relay import Relay, RelayedConnection
from checkmodel.execution.remote.ssh import Connection
from checkmodel.system.child import Log
from checkmodel.values.case import Address
from checkmodel.values.errors import Cancelled

# A suite of a thousand cases must not try a refused key a thousand times, and lock its user out.
_MOST_REFUSALS, _PAUSE_SECONDS = 3, 60

AnyConnection = Connection | RelayedConnection


class Hosts:
    def __init__(self, log_for: Callable[[str, str], Log], echo: bool) -> None:
        self._log_for, self._echo = log_for, echo
        self._lock, self._is_closed = threading.Lock(), False
        self._connections: dict[Address, AnyConnection] = {}
        self._attempts: dict[Address, list[float]] = defaultdict(list)  # when, since the last that succeeded
        self._relays: dict[Address, Relay] = {}
        self._relay_lock = threading.Lock()
        self.relay_paths: dict[str, str] = {}  # by host, in a worker
        self.memory_limit: int | None = None  # for each process there

    def connection(self, address: Address, loaders: Sequence[str] = ()) -> AnyConnection:
        """It may still be connecting, or have failed to. A new one starts workers for these loaders at once."""
        with self._lock:
            if self._is_closed:
                raise Cancelled
            latest, attempts = self._connections.get(address), self._attempts[address]
            if latest and latest.was_made:
                attempts.clear()
            is_paused = len(attempts) >= _MOST_REFUSALS and time.monotonic() < attempts[-1] + _PAUSE_SECONDS
            if latest and (is_paused or not latest.is_over):
                return latest
            if latest:
                latest.close()
            attempts.append(time.monotonic())
            self._connections[address] = self._connect(address, loaders)
            return self._connections[address]

    def _connect(self, address: Address, loaders: Sequence[str]) -> AnyConnection:
        if path := self.relay_paths.get(address.host):
            return RelayedConnection(address.host, path)
        greeting = {"loaders": list(loaders), "echo": self._echo, "memory_limit": self.memory_limit}
        return Connection(address, greeting, self._log_for(address.host, "connecting"))

    def relay_to(self, address: Address) -> str:
        """Its path, for a worker's `relay_paths`. It ends with the connection that it began with."""
        with self._relay_lock:
            if address not in self._relays:
                self._relays[address] = Relay(self.connection(address))
        return self._relays[address].path()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        for own in (*self._relays.values(), *self._connections.values()):
            own.close()
