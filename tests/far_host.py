"""Another machine for the tests: a real sshd on loopback, with its own keys, known hosts, home and Python."""

import contextlib
import importlib.util
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import venv
from pathlib import Path

from helpers import marked_processes, wait_until

SSHD = shutil.which("sshd", path=os.environ["PATH"] + ":/usr/sbin")


def new_key(path):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
    return Path(f"{path}.pub").read_text()


def bare_python(folder, *packages):
    """One that has NumPy and these packages, and so neither checkmodel nor onnx nor protobuf."""
    venv.create(folder, symlinks=True)
    site = next(Path(folder).glob("lib/*/site-packages"))
    for package in ("numpy", *packages):
        home = Path(importlib.util.find_spec(package).origin).parent
        for part in filter(Path.exists, (home, home.with_suffix(".libs"))):
            (site / part.name).symlink_to(part)
    return Path(folder, "bin", "python3")


class FarHost:
    """`ssh` is the value for CHECKMODEL_SSH, under which it is called `far`."""

    def __init__(self, folder, python=sys.executable, **variables):
        self.folder = folder = Path(folder).absolute()
        self.python = python
        self.home, self.scratch, self.marker = folder / "home", folder / "tmp", f"far-host-at-{folder}"
        for own in (self.home, self.scratch):
            own.mkdir(parents=True)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        (folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {new_key(folder / 'host_key')}")
        (folder / "authorized_keys").write_text(new_key(folder / "key"))
        (folder / "ssh_config").write_text(
            f"Host far other\nHostName 127.0.0.1\nPort {port}\nIdentityFile {folder}/key\nIdentitiesOnly yes\n"
            f"UserKnownHostsFile {folder}/known_hosts\nGlobalKnownHostsFile /dev/null\nIdentityAgent none\n"
        )
        own = {"HOME": self.home, "TMPDIR": self.scratch, "PATH": f"{Path(python).parent}:/usr/bin:/bin"}
        settings = " ".join(f'"{name}={value}"' for name, value in (own | variables | {"MARKER": self.marker}).items())
        (folder / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host_key\nAuthorizedKeysFile {folder}/authorized_keys\n"
            f"PidFile none\nStrictModes no\nUsePAM no\nPermitRootLogin yes\nSetEnv {settings}\n"
        )
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)
        self.ssh, self._log = shlex.join(["ssh", "-F", str(folder / "ssh_config")]), folder / "log"
        self._log.touch()
        self._server = subprocess.Popen([SSHD, "-D", "-f", folder / "sshd_config", "-E", self._log])
        wait_until(lambda: "Server listening" in self._log.read_text() or self._server.poll() is not None)
        assert self._server.poll() is None, self._log.read_text()

    @property
    def cache(self):
        return self.home / ".cache/checkmodel" / f"for-ssh-{os.getuid()}"

    @property
    def logins(self):
        return self._log.read_text().count("Accepted publickey")

    def is_clean(self):
        return not marked_processes(self.marker) and not any(self.scratch.iterdir())

    def signal_connections(self, number=signal.SIGKILL):
        """Only the server's own processes, as a network that fails would affect them."""
        for pid in _descendants(self._server.pid):
            with contextlib.suppress(OSError):
                if Path(f"/proc/{pid}/comm").read_text().startswith("sshd"):
                    os.kill(pid, number)

    def stop(self):
        self.signal_connections()
        self._server.kill()
        self._server.wait()


def _descendants(pid):
    parents = {}
    for status in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            parents[int(status.parent.name)] = int(status.read_text().rpartition(")")[2].split()[1])
    found = [pid]
    for own in found:
        found += [child for child, parent in parents.items() if parent == own]
    return found[1:]
