"""What the agent tells of a backend: once it is configured, and again whenever a build has shown more."""

from __future__ import annotations

import os
from typing import Any

from checkmodel.backends.api import Backend
from checkmodel.backends.device import Device
from checkmodel.execution import digests
from checkmodel.execution.cache import Cache
from checkmodel.system import host

OF_A_BACKEND = (
    *("flags", "hidden_flags", "version", "arch", "simulated", "emulated", "shape_information", "warnings"),
    *("has_builds", "builds_for_fixed_shapes", "follows_seeds", "narrow_arithmetic"),
)
_IN_A_DEVICE = (name for name, own in vars(Device).items() if not (name.startswith("_") or callable(own)))
OF_A_DEVICE = tuple({"name", *_IN_A_DEVICE} - {"eight_bits"})


def facts_of(backend: Backend, cache: Cache) -> dict[str, Any]:
    device = backend.describe_device()
    return {name: getattr(backend, name) for name in OF_A_BACKEND} | {
        "compiler_file": backend.compiler_file,
        "compiler_sha256": digests.of_compiler(backend, cache),
        "settings": repr([host.identity(), backend.settings()]),
        "flag_variables": {name: os.environ.get(name, "") for name in backend.flag_variables},
        "obstacle_to_guards": backend.obstacle_to_guards(),
        "device": device and _of_device(device),
    }


def _of_device(device: Device) -> dict[str, Any]:
    eight_bits = device.eight_bits
    return {name: getattr(device, name) for name in OF_A_DEVICE} | {
        "eight_bits": eight_bits and (eight_bits.asks_for is not None, eight_bits.is_symmetric),
        "simulation": device.simulation(),
    }
