"""Facts about the machine that runs the check."""

from __future__ import annotations

import functools
import os
import re
import signal
from pathlib import Path

_ARCH_NAMES = {"x86_64": "amd64", "aarch64": "arm64", "powerpc64le": "ppc64le", "ppc64el": "ppc64le"}
_Z_LEVELS = {"8561": "z15", "8562": "z15", "3931": "z16", "3932": "z16", "9175": "z17", "9176": "z17"}
_CPU_FIELDS = ("vendor_id", "model name", "flags", "features", "facilities", "cpu", "machine", "cpu part")


def canonical_arch(name: str) -> str:
    return _ARCH_NAMES.get(name, name)


def arch() -> str:
    return canonical_arch(os.uname().machine)


def identity() -> str:
    """The same under any of its names, until it is booted again."""
    boot = Path("/proc/sys/kernel/random/boot_id")
    return f"{os.uname().nodename} {arch()} {boot.read_text().strip() if boot.exists() else ''}"


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _number_in(path: str, pattern: str) -> int | None:
    try:
        found = re.search(pattern, Path(path).read_text(errors="replace"), re.MULTILINE)
    except OSError:
        return None
    return int(found[1]) if found else None


def free_bytes() -> int:
    """Of memory, within a container's limit. It is 0 where that cannot be told."""
    free = 1024 * (_number_in("/proc/meminfo", r"^MemAvailable:\s*(\d+)") or 0)
    limit, used = (_number_in(f"/sys/fs/cgroup/memory.{name}", r"^(\d+)") for name in ("max", "current"))
    return min(free, limit - used) if limit and used else free


def peak_bytes(pid: int) -> int:
    """The most memory that a process has held."""
    return 1024 * (_number_in(f"/proc/{pid}/status", r"^VmHWM:\s*(\d+)") or 0)


@functools.cache
def cpu() -> str:
    """The processor's model and features, which decide the kernels that a runtime picks."""
    try:
        lines = Path("/proc/cpuinfo").read_text(errors="replace").splitlines()
    except OSError:
        return f"{arch()} {os.uname().nodename}"
    facts = {line for line in lines if line.split(":")[0].strip().lower() in _CPU_FIELDS}
    return "\n".join([arch(), *sorted(facts)])


def z_level() -> str:
    """The --march of this IBM Z."""
    machine = re.search(r"^machine\s*:\s*(\d+)", cpu(), re.MULTILINE)
    return _Z_LEVELS.get(machine[1], "native") if machine else "native"


def describe_exit(status: int) -> str:
    """How a child ended, given its `returncode`."""
    if status >= 0:
        return f"exited with code {status}"
    name = signal.Signals(-status).name if -status in set(signal.Signals) else f"signal {-status}"
    if -status == signal.SIGKILL:
        return f"was killed by {name}, as the kernel does when it runs out of memory"
    return f"was killed by {name} ({signal.strsignal(-status)})"
