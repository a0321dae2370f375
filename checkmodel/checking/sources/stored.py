"""Trials from stored data: inputs that the user gives, and the outputs of --golden and --skip-ref."""

from __future__ import annotations

import functools
import shlex
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from checkmodel.checking.plan.plan import Plan
from checkmodel.checking.trials import Trial
from checkmodel.inputs import given
from checkmodel.inputs.sample_search import Content, SampleSearch, is_a_case_of_its_own
from checkmodel.inputs.stored_data import StoredData, open_data
from checkmodel.tensors import datasets, layout, saved
from checkmodel.tensors.tensor import Values
from checkmodel.values.case import DEFAULT_REFERENCE_FOLDER, PerOutput
from checkmodel.values.errors import UsageError
from checkmodel.values.results import Doubt, InputSet, Notice, SideSummary
from checkmodel.values.terms import Role
from checkmodel.values.text import listing

_NO_USERS = ("._", ".checkmodel")  # what macOS puts beside each file, and our own unfinished ones


@dataclass(frozen=True)
class StoredTrials:
    """Stored data, matched to the model's inputs and outputs."""

    data: StoredData
    plan: Plan
    content: Content
    option: str = ""  # that errors name first

    def inputs(self, at: int) -> Values:
        signature = self.plan.signature
        entries = given.split_roles(self.data.read(at), signature, self.content)[0]
        return given.match_inputs(entries, signature, self._label(at), self.plan.case.cast_io)

    def outputs(self, at: int, may_be_none: bool = False) -> Values:
        names = [port.name for port in self.plan.signature.outputs]
        entries = given.split_roles(self.data.read(at), self.plan.signature, self.content)[1]
        if not (entries or may_be_none):
            raise UsageError(f"{self._label(at)} holds no outputs to compare with")
        return datasets.pair_names(datasets.without_old_names(entries, names), names, self._label(at))

    def trial(self, at: int) -> Trial:
        stored: dict[Role, Values] = {"reference": self.outputs(at)} if self.content == "output" else {}
        runs = self.input_sets[at].runs if at < len(self.input_sets) else 1
        return Trial(self.data.names[at] if self.data.names else "given", self.inputs(at), stored, runs=runs)

    def _label(self, at: int) -> str:
        data, place = self.data, self.data.source
        if data.names and not data.manifest:
            place = data.names[at] if data.names[at].startswith(f"{place}[") else str(Path(place, data.names[at]))
        return f"{self.option}: {place}" if self.option else place

    @property
    def input_sets(self) -> list[InputSet]:
        return self.data.manifest.input_sets if self.data.manifest else []

    @property
    def is_thorough(self) -> bool:
        return bool(self.data.manifest and self.data.manifest.thorough and self.input_sets)

    @property
    def warnings(self) -> list[Notice]:
        """Only what the model could have run on, or should have given, keeps the check from passing."""
        search = SampleSearch(self.plan.signature, self.content)
        lost, others = [], []
        for path in self.data.unread:
            files, is_dead_link = _data_below(path), not path.exists()
            if (
                path.name == saved.STEPS
                or search.holds_any(files)
                or (is_dead_link and self.data.names and not path.suffix)
            ):
                lost.append(path)
            elif files:
                others.append(path)
        for path in self.data.hidden:
            if not path.name.startswith(_NO_USERS) and search.holds_any(
                layout.visible(path) if path.is_dir() else [path]
            ):
                others.append(path)
        found = ((Doubt, lost), (Notice, others))
        return [
            kind("unread-files", f"data that was not read: {listing(map(str, paths))}")
            for kind, paths in found
            if paths
        ]


def _data_below(path: Path) -> list[Path]:
    files = filter(layout.looks_like_data, layout.files_below(path))
    is_foreign = functools.cache(lambda folder: folder.is_relative_to(path) and is_a_case_of_its_own(folder))
    return [file for file in files if not any(map(is_foreign, file.parents))]


class StoredReference(NamedTuple):
    trials: StoredTrials
    side: SideSummary
    warnings: list[Notice]
    tolerances: dict[str, PerOutput]  # "rtol" and "atol", where the data itself asks for them


def given_inputs(plan: Plan) -> StoredTrials | None:
    case = plan.case
    if case.load_ref_from_numpy:
        data = StoredData.of(str(case.load_ref_from_numpy), given.run_script(case.load_ref_from_numpy))
    elif (place := case.inputs if case.load_ref is None else case.load_ref) is not None:
        data = open_data(place, plan.signature, "input")
    else:
        return None
    if case.load_ref and len(data) > 1 and not data.manifest:
        raise UsageError(
            f"{data.source} holds several data sets; name the one to take the inputs from, or give them all to --inputs"
        )
    return StoredTrials(data, plan, "input")


def stored_reference(plan: Plan) -> StoredReference | None:
    case = plan.case
    if case.builds_reference or callable(case.golden):
        return None
    option = "--skip-ref" if case.skip_ref else "--golden"
    place = (case.save_ref or DEFAULT_REFERENCE_FOLDER) if case.skip_ref else case.golden
    try:
        trials = StoredTrials(open_data(place, plan.signature), plan, "output", option)
    except UsageError as error:
        raise UsageError(f"{option}: {error}") from None
    if not isinstance(place, Path):
        return StoredReference(trials, SideSummary("golden"), [], {})
    asked, side = layout.tolerances_for(place), SideSummary("golden", source=str(place))
    warnings = [*trials.warnings, *asked.warnings]
    if manifest := trials.data.manifest:
        side = replace(manifest.side, source=str(place), cached=True, seconds=0.0, timing=None)
        doubts = []
        if manifest.model_sha256 != plan.model_digest:
            doubts.append(f"was saved for another model, {manifest.model}")
        if trials.data.edited:
            doubts.append(f"has changed since it was saved: {listing(trials.data.edited)}")
        if doubts and case.skip_ref:
            raise UsageError(f"{option}: {place} {doubts[0]}; run once without --skip-ref")
        if case.ref is not None and list(case.ref) != side.flags[: len(case.ref)]:
            doubts.append(f"was saved with {shlex.join(side.flags)!r}, not with {shlex.join(case.ref)!r}")
        warnings += [Notice("reference-differs", f"{place} {doubt}") for doubt in doubts]
    return StoredReference(trials, side, warnings, asked.by_option)
