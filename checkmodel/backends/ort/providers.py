"""A provider and its settings. ONNX Runtime ignores in silence those that nothing reads."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable
from typing import Any

import onnxruntime

from checkmodel.backends.ort import names
from checkmodel.values.errors import UsageError
from checkmodel.values.text import listing, suggestion

CPU = "CPUExecutionProvider"
_MADE_UP_OPTION = "checkmodel_no_such_option"


def _short(provider: str) -> str:
    return provider.lower().removesuffix("executionprovider")


def find(wanted: str) -> str:
    available = onnxruntime.get_available_providers()
    for name in available:
        if _short(wanted) == _short(name):
            return str(name)
    raise UsageError(f"--provider={wanted} is not in this ONNX Runtime, which has {listing(available)}")


def require_read_entries(keys: Iterable[str], provider: str, shares_with_cpu: bool) -> None:
    """Of the session config, the entries that start with `ep.`."""
    in_use = {_short(provider), *(["cpu"] if shares_with_cpu else [])}
    for key in keys:
        owned = re.fullmatch(r"ep\.(\w+)\.(.+)", key)
        if owned and _short(owned[1]) not in in_use:
            raise UsageError(f"--config={key} is for a provider that is not in use; this side has {provider}")
        if owned and owned[1].endswith("executionprovider") and not names.library_mentions(key):
            raise UsageError(f"--config={key} may be ignored by {provider}; use --provider-option={owned[2]}=VALUE")
        if not owned and key.startswith("ep.") and provider == CPU:
            raise UsageError(f"--config={key} is for providers that compile the model, and {CPU} does not")


@functools.cache
def _require_started(provider: str, given: tuple[tuple[str, str], ...]) -> list[str]:
    """Returns the options that it reports back. The model is a tiny one, so that only the options can be at fault."""
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level, settings.intra_op_num_threads = 4, 1
    flags = " ".join(f"--provider-option={key}={value}" for key, value in given)
    try:
        session = onnxruntime.InferenceSession(
            names.PROBE_MODEL, settings, [provider], [dict(given)], enable_fallback=0
        )
    except Exception as error:
        # What comes before the last parameter list is the C++ function that raised it.
        cause = re.sub(r".*[&*]\) ", "", " ".join(str(error).split()))
        raise UsageError(f"{provider} refuses {flags}: {cause[:300]}") from None
    if session.get_providers()[0] != provider:
        raise UsageError(f"{provider} did not start with {flags}; -l debug shows why")
    return list(session.get_provider_options().get(provider, ()))


def _refuses_unknown_options(provider: str, given: dict[str, Any]) -> bool:
    try:
        _require_started(provider, (*given.items(), (_MADE_UP_OPTION, "1")))
    except UsageError:
        return True
    return False


def require_read_options(given: dict[str, str], provider: str) -> None:
    """An option is read if the provider reports it back, or takes it while it refuses one that is made up."""
    reported = _require_started(provider, tuple(given.items())) if given else []
    unreported = next((key for key in given if key not in reported), None)
    if unreported and not _refuses_unknown_options(provider, given):
        cause = "does not report it back, so nothing shows that it is read"
        raise UsageError(f"--provider-option={unreported}: {provider} {cause}{suggestion(unreported, reported)}")
