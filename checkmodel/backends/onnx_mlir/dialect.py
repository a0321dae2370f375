"""onnx-mlir's flags."""

from __future__ import annotations

import re

from checkmodel.backends.dialect import Flag, LlvmDialect, ParsedFlags
from checkmodel.nnpa import config
from checkmodel.values.case import Flags

IMPLICIT_CONFIG = "omconfig.json"
_MACHINES = {
    "s390x": r"z\d+|arch\d+|s390x.*|systemz",
    "ppc64le": r"pwr\d+|power\d+|p(ower)?pc64le.*",
    "big-endian ppc64": r"p(ower)?pc64(-.*)?",
    "amd64": r"x86[-_]64.*",
}
# The names for which it has a vector unit, in its VectorMachineSupport.cpp. Any other gets scalar code.
_Z_WITH_SIMD = re.compile(r"z(1[4-9]|[2-9]\d)|arch(1[2-9]|[2-9]\d)")
_OTHERS_WITH_SIMD = re.compile(r"x86-64|aarch64|arm64|apple-m\d")
_IDLE = ("EmitLib=true", "maccel=NONE", "v=true", "enable-timing=true", "preserveMLIR=true", "preserveLLVMIR=true")


class OnnxMlirDialect(LlvmDialect):
    forwards = ("mllvm", "Xopt", "Xllc")
    settings_flags = (config.FLAG, *config.OLDER_FLAGS)
    target_flag = None  # any of three flags can name a machine
    files_beside_model = (IMPLICIT_CONFIG,)

    def emulated_target(self, flags: ParsedFlags, host_arch: str) -> str | None:
        machine = machine_of(flags)
        return machine if machine in emulated_on(host_arch) and makes_library(flags) else None

    def group_of(self, flag: Flag) -> str:
        return "l" if _is_for_the_linker(flag) else flag.name

    def meaning_of(self, flag: Flag) -> str | None:
        """What a config file says counts apart from the flag that names it."""
        meaning = super().meaning_of(flag)
        return None if meaning in _IDLE or flag.name == config.FLAG else meaning

    def paths_in(self, flag: Flag) -> tuple[str, ...]:
        if flag.name == "L" and flag.value:
            return (flag.value,)
        return (flag.name[1:],) if re.fullmatch("L.+", flag.name) and len(flag.words) == 1 else ()

    def opposite_of(self, flag: Flag) -> str | None:
        return f"--{flag.name}=false" if flag.name and flag.value in (None, "true", "1") else None


def emulated_on(host_arch: str) -> list[str]:
    """An IBM Z has the hardware. There the compiler also lays out NNPA's constants itself."""
    return [] if host_arch == "s390x" else [arch for arch in ("s390x", "ppc64le") if arch != host_arch]


def machine_of(flags: ParsedFlags) -> str | None:
    """The architecture that the flags make code for, if they name one."""
    values = [flags.value_of(name) or "" for name in ("mtriple", "march", "mcpu")]
    return next((arch for value in values for arch, pattern in _MACHINES.items() if re.fullmatch(pattern, value)), None)


def is_emit(flag: Flag) -> bool:
    return flag.name.startswith("Emit")


def makes_library(flags: ParsedFlags) -> bool:
    return all(flag.name == "EmitLib" for flag in flags if is_emit(flag))


def link_flags(flags: ParsedFlags) -> Flags:
    """The folders and libraries that onnx-mlir would hand to the linker."""
    return tuple("".join(flag.words) for flag in flags if _is_for_the_linker(flag))


def _is_for_the_linker(flag: Flag) -> bool:
    return flag.words[0].startswith(("-L", "-l"))


def has_vector_unit(flags: ParsedFlags, host_arch: str) -> bool:
    march, mcpu = flags.value_of("march") or "", flags.value_of("mcpu") or ""
    if march == "native":
        return host_arch == "s390x"
    return bool(_OTHERS_WITH_SIMD.fullmatch(march) or _Z_WITH_SIMD.fullmatch(march) or _Z_WITH_SIMD.fullmatch(mcpu))
