"""From a case to the loop: its plan, its source, its sides and its yardstick."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from checkmodel.backends import choice
from checkmodel.checking.audits.audit import Audit
from checkmodel.checking.audits.overflow import Probes
from checkmodel.checking.audits.shared_faults import SIDES_AGREE
from checkmodel.checking.loop import Evidence, run_check
from checkmodel.checking.loose_counts import with_loose_counts
from checkmodel.checking.plan.backends import SideFailed
from checkmodel.checking.plan.chance import left_to_chance
from checkmodel.checking.plan.forms import in_form
from checkmodel.checking.plan.guarding import unguarded_sides
from checkmodel.checking.plan.plan import Plan, make_plan
from checkmodel.checking.plan.setup import set_up
from checkmodel.checking.saving import save_reference, saved_with, start_recording
from checkmodel.checking.sides.compiled import CompiledSide
from checkmodel.checking.sides.golden_callable import CallableSide
from checkmodel.checking.sides.side import Side
from checkmodel.checking.sides.stored import StoredSide
from checkmodel.checking.sources.choose import choose_source
from checkmodel.checking.sources.steps import StepSource
from checkmodel.checking.sources.stored import stored_reference
from checkmodel.checking.steps.texts import with_texts
from checkmodel.checking.summary import Context
from checkmodel.checking.verdict import Demands, verdict
from checkmodel.checking.yardstick.yardstick import Yardstick, rules_of
from checkmodel.execution.runner import Runner
from checkmodel.execution.session import BuildSession
from checkmodel.system.background import two_at_a_time
from checkmodel.values.case import Case, label_of
from checkmodel.values.errors import UsageError
from checkmodel.values.results import Notice, Result, SideSummary
from checkmodel.values.terms import Role

# What a checker settles once. Its checks may differ in every other field.
BUILD_FIELDS = (
    *("model", "test_model", "form", "pin_random", "skip_ref"),
    *("ref", "test", "extra", "backend", "ref_backend", "test_backend", "ref_compiler", "test_compiler", "compiler_id"),
    *("ref_host", "test_host", "host_python"),
    *("timeout", "cache_dir", "no_cache", "cache_ref_model", "cache_test_model", "log_level"),
)


class Checked(NamedTuple):
    """Without a plan and evidence, a side failed before the check had any inputs."""

    result: Result
    plan: Plan | None = None
    evidence: Evidence | None = None
    no_diagnosis: str = ""  # why the failure is no compiler's


class Checker:
    """A case's two builds, with which any number of checks can be made."""

    def __init__(
        self, case: Case, runner: Runner, scratch: Path, stays_loaded: bool = False, audits: bool = True
    ) -> None:
        """Without `audits`, it is enough that the sides agree."""
        self._runner, self._scratch, self._stays_loaded = runner, scratch, stays_loaded
        self._sessions: dict[Role, BuildSession] = {}
        self._audits, self._probes = audits, Probes(scratch, stays_loaded)
        self._simulation: Checker | None = None
        self._plan: Plan | SideFailed
        try:
            self._plan = make_plan(set_up(case, runner, scratch))
        except SideFailed as error:
            self._plan = error
        self._stamps = self._model_stamps() if stays_loaded else {}

    def __enter__(self) -> Checker:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for session in self._sessions.values():
            session.close()
        self._probes.close()
        if self._simulation:
            self._simulation.close()

    def load(self) -> None:
        """Build and load both sides now. A failure is left for the checks to report."""
        if isinstance(plan := self._plan, Plan):
            sessions = [self._session(plan, role) for role in plan.backends.by_role()]
            list(two_at_a_time(functools.partial(session.load, plan.case.guards) for session in sessions))

    def check(self, case: Case, scratch: Path, pictures: bool = False) -> Checked:
        """`case` has the BUILD_FIELDS of the checker's own. `scratch` is for this check alone."""
        if self._stamps and (changed := self._stamps.items() - self._model_stamps().items()):
            raise UsageError(f"{min(changed)[0]} has changed since it was built, so it needs a new Session")
        checked = self._check(case, scratch, pictures)
        failure, simulation = checked.result.failure, checked.plan and checked.plan.backends.simulation
        if not (failure and failure.unsupported and simulation):
            return checked
        case = replace(case, ref_backend=simulation.ref_backend, test_backend=simulation.test_backend)
        try:
            if self._simulation is None:
                self._simulation = Checker(
                    simulation, self._runner, self._scratch / "simulation", self._stays_loaded, self._audits
                )
            notice = choice.simulating_unsupported(failure.message)
            simulated = self._simulation._check(case, scratch / "simulation", pictures, [notice])
        except UsageError:
            return checked
        return checked if simulated.result.failure else simulated

    def _check(self, case: Case, scratch: Path, pictures: bool, notices: Sequence[Notice] = ()) -> Checked:
        if isinstance(self._plan, SideFailed):
            error = self._plan
            reference, test = (error.side, None) if error.failure.side == "reference" else (None, error.side)
            result = replace(_heading(case), reference=reference, test=test, failure=error.failure)
            return Checked(verdict(result, Demands()))
        plan = replace(self._plan, case=case, scratch=scratch)
        if case.golden is not None:
            plan = replace(plan, backends=plan.backends._replace(reference=None))
        notices = [*notices, *unguarded_sides(case, plan.backends)]
        if stored := stored_reference(plan):
            plan = replace(plan, backends=plan.backends._replace(stored=stored.side))
        source = choose_source(plan, stored)
        rules = rules_of(plan, stored.tolerances if stored else {}, case.thorough or source.is_thorough)
        if case.skip_ref and stored and stored.side.identity:
            is_same = stored.side.identity == self._session(plan, "test").identity()
            notices = [*notices, *(plan.of_one_compiler() if is_same else ())]
        heading = _heading(case, [*notices, *plan.warnings(), *(stored.warnings if stored else ())])
        by_chance = left_to_chance(case, plan.backends, plan.given_models, source.first.inputs)
        plan, source = in_form(plan, source)
        context = Context(heading, case.fail_on, case.allow, by_chance, announce=plan.runner.announce)
        yardstick = Yardstick(rules, plan, pictures, saved_with(plan, stored))
        if stored is None:
            if isinstance(source, StepSource):
                start_recording(plan, source)
            context = replace(context, save=functools.partial(save_reference, plan, source, yardstick))
        reference_side = reference_of(plan, stored and stored.side) or self._side(plan, "reference")
        test_side = self._side(plan, "test")
        if audit := self._audits and Audit(plan, rules, stored and stored.side, self._probes):
            context = replace(context, see=audit.see)
        evidence = run_check(source, reference_side, test_side, yardstick, context)
        result = with_texts(with_loose_counts(evidence, test_side), plan, evidence, test_side)
        if audit and result.passed:
            return Checked(audit.conclude(result), plan, evidence, SIDES_AGREE)
        return Checked(result, plan, evidence, source.no_diagnosis or test_side.no_diagnosis)

    def _model_stamps(self) -> dict[Path, tuple[int, int]]:
        models = (self._plan.model, self._plan.test_model) if isinstance(self._plan, Plan) else ()
        files = {path: path.stat() for model in models for path in (model.origin, *model.files)}
        return {path: (status.st_size, status.st_mtime_ns) for path, status in files.items()}

    def _side(self, plan: Plan, role: Role) -> Side:
        return CompiledSide(plan, self._session(plan, role), self._stays_loaded)

    def _session(self, plan: Plan, role: Role) -> BuildSession:
        if role not in self._sessions:
            self._sessions[role] = plan.runner.open(plan.request(role))
        return self._sessions[role]


def reference_of(plan: Plan, stored: SideSummary | None) -> Side | None:
    """The reference, unless a backend builds it. `stored` says who made its outputs, if they are stored."""
    if plan.backends.reference:
        return None
    if callable(plan.case.golden) or stored is None:
        return CallableSide(plan)
    return StoredSide("reference", stored, is_computed=plan.case.golden is None)


def _heading(case: Case, warnings: Sequence[Notice] = ()) -> Result:
    test_model = None if case.test_model is None else label_of(case.test_model)
    form = None if case.form == "static" else case.form
    heading = Result("error", label_of(case.model), test_model, form=form, warnings=list(warnings))
    return replace(heading, timed=case.is_timed, thorough=case.thorough)


def check_case(case: Case, runner: Runner, scratch: Path, pictures: bool = False, audits: bool = False) -> Checked:
    """A user's check has `audits`. One that only repeats a failure needs none."""
    with Checker(case, runner, scratch, audits=audits) as checker:
        return checker.check(case, scratch, pictures)


def identities(case: Case, runner: Runner, scratch: Path) -> dict[Role, str | None]:
    """The identity that a check would now report for each side that it runs."""
    setup, found = set_up(case, runner, scratch), {}
    for role in setup.backends.by_role():
        with runner.open(setup.request(role)) as session:
            found[role] = session.identity()
    return found
