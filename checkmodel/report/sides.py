"""How all reports describe a side."""

from __future__ import annotations

import shlex

from checkmodel.values.results import Result, SideSummary

_GUARDS = {None: "", "inputs": "inputs guarded", "all": "memory guarded"}


def both(result: Result) -> list[tuple[str, SideSummary]]:
    return [(role, side) for role, side in (("reference", result.reference), ("test", result.test)) if side]


def placement(side: SideSummary) -> str:
    """For a side that ran."""
    placed = side.accelerator
    if placed is None:
        return "simulation" if side.simulated and not side.emulated else ""
    return f"{placed.name} {f'on {device_text(side)}' if side.device else side.realism}: {placed.share}"


def device_text(side: SideSummary) -> str:
    """With a device, it is that which is emulated, and not the architecture."""
    return side.device + ", a software renderer" * side.emulated if side.device else ""


def whereabouts(side: SideSummary) -> str:
    """Empty for this machine's own processor."""
    return "; ".join(filter(None, [_host(side), side.device and f"on {device_text(side)}"]))


def _host(side: SideSummary) -> str:
    return f"host {side.host}" if side.host else ""


def caveats(side: SideSummary) -> list[str]:
    """What a verdict must not be read without."""
    if side.device:
        return list(filter(None, [_host(side), placement(side)])) if side.accelerator else [whereabouts(side)]
    return list(filter(None, [_host(side), placement(side) or f"{side.arch} emulated" * side.emulated]))


def text(side: SideSummary) -> str:
    if side.backend in ("golden", "file"):
        given = side.source or side.version or "the given outputs"
        return f"{given}  ({whereabouts(side)})" if whereabouts(side) else given
    origin = f"saved in {side.source}" if side.source else "cached" if side.cached else ""
    placed = side.accelerator  # code that could not be run here has one too, and is no hardware's
    share = f"{placed.name}: {placed.share}" if placed and not side.simulated else placement(side)
    formats = ", ".join(used if used == own else f"{own} as {used}" for own, used in side.precision.items())
    arch = side.arch + (", emulated" if side.emulated and not side.device else "")
    where = caveats(side) if side.device else [_host(side), share]
    notes = [arch, formats, *where, _GUARDS.get(side.guards), origin]
    parts = [
        f"{side.backend} {side.version}".strip(),
        shlex.join(side.flags),
        f"({'; '.join(filter(None, notes))})",
    ]
    return "  ".join(filter(None, parts))


def compiler_text(side: SideSummary) -> str:
    """Which compiler it was: several releases of one can print the same version."""
    return f"{side.compiler}  sha256 {(side.compiler_sha256 or 'unknown')[:12]}" if side.compiler else ""


def version_text(side: SideSummary) -> str:
    """Empty for stored outputs that do not say what made them."""
    if side.backend in ("golden", "file") or not side.version:
        return ""
    return f"{side.backend} {side.version}" + (f" (sha256 {side.compiler_sha256[:12]})" if side.compiler_sha256 else "")
