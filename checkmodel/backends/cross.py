"""Building for another architecture with Debian's cross gcc, and running the result under qemu-user."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import NamedTuple

from checkmodel.values.errors import UsageError


class _Packages(NamedTuple):
    triple: str
    emulator: str
    to_install: str


_BY_ARCH = {
    "amd64": _Packages("x86_64-linux-gnu", "qemu-x86_64", "gcc-x86-64-linux-gnu libc6-dev-amd64-cross"),
    "s390x": _Packages("s390x-linux-gnu", "qemu-s390x", "gcc-s390x-linux-gnu libc6-dev-s390x-cross"),
    "ppc64le": _Packages("powerpc64le-linux-gnu", "qemu-ppc64le", "gcc-powerpc64le-linux-gnu libc6-dev-ppc64el-cross"),
}
ARCHITECTURES = tuple(_BY_ARCH)


def find_tools(arch: str, compiler: str | None) -> tuple[str, str]:
    """The cross compiler, unless the user names one, and the emulator."""
    packages = _BY_ARCH[arch]
    name = compiler or f"{packages.triple}-gcc"
    found = shutil.which(name)
    emulator = shutil.which(packages.emulator) or shutil.which(f"{packages.emulator}-static")
    if not found or not emulator:
        missing = packages.emulator if found else name
        raise UsageError(f"code for {arch} needs {missing}: apt-get install {packages.to_install} qemu-user")
    return str(Path(found).absolute()), emulator
