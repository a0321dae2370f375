"""Stored outputs as the reference: --golden and --skip-ref."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from checkmodel.inputs import given
from checkmodel.tensors import datasets, layout, saved
from checkmodel.tensors.datasets import Entry
from checkmodel.tensors.tensor import Values
from checkmodel.values.case import DEFAULT_REFERENCE_FOLDER, Case, PerOutput
from checkmodel.values.errors import UsageError
from checkmodel.values.ports import Signature
from checkmodel.values.results import InputSet, Notice, SideSummary
from checkmodel.values.text import listing


@dataclass(frozen=True)
class StoredReference:
    source: str
    inputs: list[list[Entry]]
    outputs: list[Values]
    side: SideSummary
    warnings: list[Notice]
    rtol: PerOutput  # what the data itself asks for
    atol: PerOutput
    described: list[InputSet]  # if a thorough check saved it


def unread_data(unread: Sequence[Path]) -> list[Notice]:
    """A reference that checkmodel saved in the same folder is no part of the user's data."""
    paths = [path for path in unread if layout.looks_like_data(path) and not (path / layout.MANIFEST).exists()]
    return [Notice("unread-files", f"data that was not read: {listing(map(str, paths))}")] if paths else []


def _from_python(data: Any, signature: Signature) -> list[Entry]:
    """A dict may hold the inputs too."""
    takes = {port.name for port in signature.inputs + signature.defaulted}
    has_inputs = isinstance(data, Mapping) and not takes.isdisjoint(data)
    return datasets.from_python(data, None if has_inputs else signature.outputs)


def load_stored(case: Case, signature: Signature, model_digest: Callable[[], str]) -> StoredReference | None:
    if (case.golden is None and not case.skip_ref) or callable(case.golden):
        return None
    place = (case.save_ref or DEFAULT_REFERENCE_FOLDER) if case.skip_ref else case.golden
    source = ("--skip-ref: " if case.skip_ref else "--golden: ") + (
        str(place) if isinstance(place, Path) else "the data"
    )
    try:
        data = (
            saved.load(place, signature) if isinstance(place, Path) else saved.DataSet([_from_python(place, signature)])
        )
    except UsageError as error:
        raise UsageError(f"{source.split()[0]} {error}") from None
    side = SideSummary("golden", source=str(place) if isinstance(place, Path) else None)
    asked = layout.tolerances_for(place) if isinstance(place, Path) else layout.Tolerances({}, [])
    warnings = [*unread_data(data.unread), *asked.warnings]
    if manifest := data.manifest:
        side = replace(manifest.side, source=str(place), cached=True, seconds=0.0, timing=None)
        doubts = []
        if manifest.model_sha256 != model_digest():
            doubts.append(f"was saved for another model, {manifest.model}")
        if data.edited:
            doubts.append(f"has changed since it was saved: {listing(data.edited)}")
        if doubts and case.skip_ref:
            raise UsageError(f"{source} {doubts[0]}; run once without --skip-ref")
        if case.ref is not None and list(case.ref) != side.flags[: len(case.ref)]:
            doubts.append(f"was saved with {shlex.join(side.flags)!r}, not with {shlex.join(case.ref)!r}")
        warnings += [Notice("reference-differs", f"{place} {doubt}") for doubt in doubts]
    split = [given.split_roles(entries, signature, unknown="output") for entries in data.trials]
    names = [port.name for port in signature.outputs]
    outputs = [datasets.pair_names(datasets.without_old_names(entries, names), names, source) for _, entries in split]
    if not all(outputs):
        raise UsageError(f"{source} holds no outputs to compare with")
    rtol, atol = (asked.by_option.get(option, PerOutput()) for option in ("rtol", "atol"))
    described = manifest.input_sets if manifest else []
    return StoredReference(source, [entries for entries, _ in split], outputs, side, warnings, rtol, atol, described)
