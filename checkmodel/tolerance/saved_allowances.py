"""Measured allowances as one file, which is saved with a reference."""

from __future__ import annotations

import io
import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from checkmodel.tensors.dtypes import Array
from checkmodel.tolerance.allowances import Allowance, Lengths, WholeLimits
from checkmodel.tolerance.rules import Rules
from checkmodel.values.errors import UsageError

Allowances = Mapping[str, Allowance]  # by output
_ARRAYS = ("local", "loose", "may_break", "unsettled")


class Measured(NamedTuple):
    method: str
    by_trial: dict[int, Allowances]


SavedAllowances = Mapping[str, Measured]  # by `key_of`


def key_of(narrow_format: str | None, rules: Rules) -> str:
    """All that a measurement depends on, besides the model and its inputs."""
    return json.dumps([narrow_format, rules.softmax_axis, sorted((own.names, own.axis) for own in rules.orders)])


def write(path: Path, saved: SavedAllowances) -> None:
    arrays: dict[str, Any] = {}

    def plain(allowance: Allowance) -> dict[str, Any]:
        fields = allowance._asdict()
        for field in (field for field in _ARRAYS if fields[field] is not None):
            arrays[name := str(len(arrays))] = fields[field]
            fields[field] = name
        return fields

    index = {
        key: [method, [[trial, {name: plain(own) for name, own in found.items()}] for trial, found in by_trial.items()]]
        for key, (method, by_trial) in saved.items()
    }
    with path.open("wb") as stream:
        np.savez(stream, index=np.frombuffer(json.dumps(index).encode(), np.uint8), **arrays)


def read(contents: bytes, place: Path) -> SavedAllowances:
    def allowance(fields: dict[str, Any], arrays: Mapping[str, Array]) -> Allowance:
        fields |= {field: arrays[fields[field]] for field in _ARRAYS if fields.get(field) is not None}
        fields["whole"] = fields["whole"] and WholeLimits(*fields["whole"])
        fields["lengths"] = fields["lengths"] and Lengths(*fields["lengths"])
        return Allowance(**fields)

    try:
        with np.load(io.BytesIO(contents)) as arrays:
            return {
                key: Measured(method, {at: {name: allowance(own[name], arrays) for name in own} for at, own in trials})
                for key, (method, trials) in json.loads(arrays["index"].tobytes()).items()
            }
    except (ValueError, TypeError, KeyError, zipfile.BadZipFile) as error:
        raise UsageError(f"the tolerances saved in {place} are damaged ({error}); save the reference again") from None
