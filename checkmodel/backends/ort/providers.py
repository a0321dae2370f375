"""A provider and its settings. ONNX Runtime ignores in silence those that nothing reads."""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

import onnxruntime

from checkmodel.backends.ort import hardware, names, plugins
from checkmodel.backends.ort.library import short_name
from checkmodel.values.errors import UsageError
from checkmodel.values.text import listing, suggestion

CPU = "CPUExecutionProvider"
_MADE_UP_OPTION = "checkmodel_no_such_option"
_ON_CUDA = ("cuda", "tensorrt", "nvtensorrtrtx")
_NO_ADAPTER = (
    "--provider=webgpu finds no adapter. It needs Vulkan's loader and a GPU's driver, "
    "or VK_DRIVER_FILES set to a software renderer such as chromium's vk_swiftshader_icd.json"
)


class Provider(NamedTuple):
    name: str
    plugin: plugins.Plugin | None = None

    @property
    def device(self) -> Any:
        """Of a plug-in."""
        return next(own for own in (self.plugin.devices if self.plugin else ()) if own.ep_name == self.name)

    def session(self, model: str | bytes, settings: Any, given: dict[str, str], disabled: Iterable[str] = ()) -> Any:
        if self.plugin:  # named among a session's providers, it would not be used
            settings.add_provider_for_devices([self.device], given)
        named = () if self.plugin else ([self.name], [given])
        return onnxruntime.InferenceSession(
            model, settings, *named, disabled_optimizers=set(disabled), enable_fallback=0
        )

    def mentions(self, key: str) -> bool:
        return names.library_mentions(key) or bool(self.plugin and self.plugin.mentions(key))


_BUILT_IN = onnxruntime.get_available_providers()  # a plug-in joins that list


def find(wanted: str, path: str | None) -> Provider:
    """`path` is that of its library, if the user gave one."""
    if short_name(wanted) == "webgpu":
        hardware.vulkan()
        if not path and "webgpu" not in map(short_name, _BUILT_IN):
            path = plugins.webgpu_library()
    plugin = plugins.load(path) if path else None
    available = list(dict.fromkeys(own.ep_name for own in plugin.devices)) if plugin else _BUILT_IN
    for name in available:
        if short_name(wanted) == short_name(name):
            return Provider(str(name), plugin)
    if not available:
        raise UsageError(f"--provider={wanted}: {path} finds no device on this machine")
    raise UsageError(f"--provider={wanted} is not in {path or 'this ONNX Runtime'}, which has {listing(available)}")


def survey(provider: Provider, given: dict[str, str]) -> dict[str, Any]:
    """What decides its results besides ONNX Runtime itself. A provider that cannot start is refused."""
    kind, plugin, found = short_name(provider.name), provider.plugin, None
    if kind == "webgpu" and sys.platform == "linux" and not hardware.of_webgpu({}):
        raise UsageError(_NO_ADAPTER)
    require_read_options(given, provider)
    if plugin:
        _start(provider, given)
    if kind == "webgpu":
        found = hardware.of_webgpu(given)
    elif kind in _ON_CUDA:
        found = hardware.of_cuda(given)
    elif plugin:
        device = provider.device.device
        found = hardware.Hardware(device.metadata.get("Description") or f"{device.vendor} {device.type.name}".strip())
    return {
        "plugin": plugin and plugin.sha256,
        "hardware": found and found.name,
        "is_software": bool(found and found.is_software),
        "driver": found and found.driver,
    }


def require_read_entries(keys: Iterable[str], provider: Provider, shares_with_cpu: bool) -> None:
    """Of the session config."""
    name, in_use = provider.name, {short_name(provider.name), *(["cpu"] if shares_with_cpu else [])}
    for key in keys:
        owned = re.fullmatch(r"ep\.(\w+)\.(.+)", key)
        if owned and short_name(owned[1]) not in in_use:
            raise UsageError(f"--config={key} is for a provider that is not in use; this side has {name}")
        # A plug-in's device is chosen by its options, which are therefore given in one way only.
        if owned and owned[1].endswith("executionprovider") and (provider.plugin or not provider.mentions(key)):
            raise UsageError(f"--config={key} may be ignored by {name}; use --provider-option={owned[2]}=VALUE")
        if not owned and key.startswith("ep.") and name == CPU:
            raise UsageError(f"--config={key} is for providers that compile the model, and {CPU} does not")
        if not (re.match(r"(session|optimization|mlas|ep)\.\w", key) and provider.mentions(key)):
            raise UsageError(f"--config={key}: ONNX Runtime {onnxruntime.__version__} has no such key")


def _start(provider: Provider, given: dict[str, str]) -> list[str]:
    """Returns the options that it reports back."""
    return _started(provider.name, provider.plugin and provider.plugin.path, tuple(given.items()))


@functools.cache
def _started(name: str, path: str | None, given: tuple[tuple[str, str], ...]) -> list[str]:
    """The model is a tiny one, so that only the options or the device can be at fault."""
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level, settings.intra_op_num_threads = 4, 1
    flags = " ".join(f"--provider-option={key}={value}" for key, value in given)
    provider = find(name, path)
    try:
        session = provider.session(names.PROBE_MODEL, settings, dict(given))
    except Exception as error:
        # What comes before the last parameter list is the C++ function that raised it.
        cause = re.sub(r".*([&*]\) |\)> | was false\. )", "", " ".join(str(error).split()))
        raise UsageError(f"{name} {f'refuses {flags}' if flags else 'does not start'}: {cause[:300]}") from None
    if session.get_providers()[0] != name:
        raise UsageError(f"{name} did not start{flags and f' with {flags}'}; -l debug shows why")
    return list(session.get_provider_options().get(name, ()))


def _refuses_unknown_options(provider: Provider, given: dict[str, Any]) -> bool:
    try:
        _start(provider, {**given, _MADE_UP_OPTION: "1"})
    except UsageError:
        return True
    return False


def require_read_options(given: dict[str, str], provider: Provider) -> None:
    """An option is read if the provider reports it back, or takes it while it refuses one that is made up.

    For a plug-in, ONNX Runtime reports back whatever it was given. So the library must have the option's name.
    """
    reported, cause = _start(provider, given) if given else [], "does not report it back"
    if plugin := provider.plugin:
        prefix = f"ep.{provider.name.lower()}."
        prefix = prefix if short_name(provider.name) == "webgpu" else ""  # others may join the two parts as they run
        reported, cause = [key for key in given if plugin.mentions(prefix + key)], "has no option of that name"
    unreported = next((key for key in given if key not in reported), None)
    if unreported and not _refuses_unknown_options(provider, given):
        cause += ", so nothing shows that it is read"
        raise UsageError(f"--provider-option={unreported}: {provider.name} {cause}{suggestion(unreported, reported)}")
