"""What a provider runs on. ONNX Runtime does not say, so this asks the drivers."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

_VULKAN = "libvulkan.so.1"
_INTEGRATED, _DISCRETE, _SOFTWARE = 1, 2, 4  # of VkPhysicalDeviceType
# The start of VkPhysicalDeviceProperties: the versions of the API and the driver, two ids, the type, the name, a UUID.
_PROPERTIES = struct.Struct("=5I256s16s")
_ROOM_FOR_PROPERTIES = 4096
_MOST_DEVICES = 64


class Hardware(NamedTuple):
    name: str
    is_software: bool = False
    driver: str = ""  # it changes when the driver's compiler does. Empty if that is not known


class _InstanceRequest(ctypes.Structure):
    """VkInstanceCreateInfo, with no layer and no extension."""

    _fields_ = (("type", ctypes.c_int32), ("unused", ctypes.c_void_p * 7))


@functools.cache
def vulkan() -> ctypes.CDLL | None:
    """The system's loader, or the one that a browser ships beside its driver. WebGPU then finds it loaded."""
    drivers = os.environ.get("VK_DRIVER_FILES") or os.environ.get("VK_ICD_FILENAMES") or ""
    for name in (_VULKAN, *(Path(file).with_name(_VULKAN) for file in drivers.split(":") if Path(file).name)):
        with contextlib.suppress(OSError):
            return ctypes.CDLL(str(name))
    return None


@functools.cache
def _vulkan_devices() -> list[tuple[int, Hardware]]:
    """Each with its type."""
    loader, instance = vulkan(), ctypes.c_void_p()
    if loader is None or loader.vkCreateInstance(ctypes.byref(_InstanceRequest(1)), None, ctypes.byref(instance)):
        return []
    number, handles, found = ctypes.c_uint32(_MOST_DEVICES), (ctypes.c_void_p * _MOST_DEVICES)(), []
    has_failed = loader.vkEnumeratePhysicalDevices(instance, ctypes.byref(number), handles) < 0
    for handle in [] if has_failed else handles[: number.value]:
        properties = ctypes.create_string_buffer(_ROOM_FOR_PROPERTIES)
        loader.vkGetPhysicalDeviceProperties(ctypes.c_void_p(handle), properties)
        _, version, _, _, kind, name, uuid = _PROPERTIES.unpack_from(properties)
        title = name.partition(b"\0")[0].decode(errors="replace")
        found.append((kind, Hardware(title, kind == _SOFTWARE, f"{version} {uuid.hex()}")))
    loader.vkDestroyInstance(instance, None)
    return found


def of_webgpu(options: Mapping[str, str]) -> Hardware | None:
    """The provider sorts its adapters by type, and takes the first unless it is given an index."""
    saves_power = options.get("powerPreference") == "low-power"
    order = [*((_INTEGRATED, _DISCRETE) if saves_power else (_DISCRETE, _INTEGRATED)), _SOFTWARE]
    ranked = sorted(_vulkan_devices(), key=lambda own: [*order, own[0]].index(own[0]))
    index = int(options.get("adapterIndex", 0))
    return ranked[index][1] if index < len(ranked) else None


def of_cuda(options: Mapping[str, str]) -> Hardware | None:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    device, name = ctypes.c_int(), ctypes.create_string_buffer(256)
    has_failed = (
        driver.cuInit(0)
        or driver.cuDeviceGet(ctypes.byref(device), int(options.get("device_id", 0)))
        or driver.cuDeviceGetName(name, len(name), device)
    )
    return None if has_failed else Hardware(name.value.decode(errors="replace"))
