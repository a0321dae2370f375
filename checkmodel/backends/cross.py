"""Building for another architecture with Debian's cross gcc, and running the result under qemu-user."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from checkmodel.backends.api import Job
from checkmodel.system import host, probes
from checkmodel.values.errors import UsageError
from checkmodel.values.results import Notice


class _Target(NamedTuple):
    triple: str
    emulator: str
    newest_cpu: str
    to_install: str


_BY_ARCH = {
    "amd64": _Target("x86_64-linux-gnu", "qemu-x86_64", "max", "gcc-x86-64-linux-gnu libc6-dev-amd64-cross"),
    "s390x": _Target("s390x-linux-gnu", "qemu-s390x", "max", "gcc-s390x-linux-gnu libc6-dev-s390x-cross"),
    "ppc64le": _Target(
        "powerpc64le-linux-gnu", "qemu-ppc64le", "power10", "gcc-powerpc64le-linux-gnu libc6-dev-ppc64el-cross"
    ),
}
ARCHITECTURES = tuple(_BY_ARCH)


class Toolchain(NamedTuple):
    arch: str
    compiler: str
    emulator: str

    @property
    def triple(self) -> str:
        return _BY_ARCH[self.arch].triple

    @property
    def notice(self) -> Notice:
        return Notice("emulated", f"{self.arch} is emulated by {Path(self.emulator).name}")

    def command(self, program: Path) -> list[str]:
        """To run a program that was linked with -static."""
        return [self.emulator, "-cpu", _BY_ARCH[self.arch].newest_cpu, str(program)]


def find_tools(arch: str, compiler: str | None = None) -> Toolchain:
    """The cross compiler, unless the user names one, and the emulator."""
    target = _BY_ARCH[arch]
    name = compiler or f"{target.triple}-gcc"
    found = shutil.which(name)
    emulator = shutil.which(target.emulator) or shutil.which(f"{target.emulator}-static")
    if not found or not emulator:
        missing = target.emulator if found else name
        raise UsageError(f"code for {arch} needs {missing}: {install_command(arch)}")
    return Toolchain(arch, str(Path(found).absolute()), emulator)


def has_tools(arch: str) -> bool:
    return bool(survey([arch], find_tools)[0])


def install_command(arch: str) -> str:
    return f"apt-get install {_BY_ARCH[arch].to_install} qemu-user"


def survey(architectures: Iterable[str], find: Callable[[str], object]) -> tuple[list[str], list[str]]:
    """For `checkmodel backends`: the targets for which `find` succeeds, and what each of the others lacks."""
    usable, notes = [], []
    for arch in dict.fromkeys(architectures):
        try:
            find(arch)
            usable.append(arch if arch == host.arch() else f"{arch} (emulated)")
        except UsageError as error:
            notes.append(str(error))
    return usable, notes


def machine_of(compiler: str) -> str:
    """The architecture that a C compiler makes code for; empty if it does not say."""
    return host.canonical_arch(probes.answer(compiler, "-dumpmachine").split("-")[0])


def helper_of(compiler: str, name: str) -> str:
    """A program that goes with a C compiler, such as its linker."""
    return probes.answer(compiler, f"-print-prog-name={name}")


def parts_digest(job: Job, compiler: str, emulator: str | None, libraries: Iterable[str] = ()) -> object:
    """Of what a C compiler runs and links, and of the emulator. `libraries` are named as after -l."""
    programs = [emulator, *(shutil.which(helper_of(compiler, name)) for name in ("cc1", "as", "ld"))]
    names = ["libm.a", "libc.a", "libm.so.6", *(f"lib{name}{kind}" for name in libraries for kind in (".a", ".so"))]
    files = [Path(probes.answer(compiler, f"-print-file-name={name}")) for name in names]
    return [
        probes.answer(compiler, "--version"),
        [job.tool_digest(Path(program)) for program in programs if program],
        [job.digest(path) for path in files if path.is_file()],
    ]
