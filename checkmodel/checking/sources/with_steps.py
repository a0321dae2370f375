"""The steps of a check: new ones, or those of a saved reference."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from checkmodel.checking.plan.plan import Plan
from checkmodel.checking.sources.source import Source
from checkmodel.checking.sources.steps import StepSource
from checkmodel.checking.sources.stored import StoredReference, StoredTrials, given_inputs
from checkmodel.checking.steps.chains import Chain
from checkmodel.checking.steps.decoding_menu import DecodingMenu
from checkmodel.checking.steps.layout import layout_of
from checkmodel.checking.steps.menu import Menu, Obstacle, replaces_the_sets
from checkmodel.checking.steps.recording import recorded_chains
from checkmodel.checking.steps.streaming_menu import StreamingMenu
from checkmodel.tensors import saved
from checkmodel.tensors.tensor import Values, values_digest
from checkmodel.values import options
from checkmodel.values.errors import UsageError
from checkmodel.values.text import listing


def with_steps(plan: Plan, stored: StoredReference | None, sets: Callable[[], Source]) -> Source:
    """`sets` gives the source that the check would have without them."""
    case = plan.case
    if (given := _saved_inputs(plan)) and (stored is None or stored.trials.data.manifest == given.data.manifest):
        alone = replace(plan, case=replace(case, inputs=None, load_ref=None))
        return _with_saved_steps(alone, stored.trials if stored else given, sets)
    if stored:
        return _with_saved_steps(plan, stored.trials, sets)
    if plan.layout is None and case.asks_for_steps:
        names = (listing(port.name for port in ports) for ports in (plan.signature.outputs, plan.signature.inputs))
        raise UsageError(
            f"{_asking(plan)}: no state was recognised in {plan.model.label}; name it with --state OUT=IN. "
            "Its outputs are {}, and its inputs {}".format(*names)
        )
    if plan.layout is None or (options.names_data(replace(case, golden=None)) and not replaces_the_sets(plan)):
        return sets()
    try:
        if case.trials:
            raise Obstacle("--trials counts only input sets")
        chains = (menu := _menu(plan)).chains()
    except Obstacle as cause:
        if case.asks_for_steps or case.state:
            raise UsageError(f"{_asking(plan)}: {plan.model.label} can have no steps, because {cause}") from None
        (source := sets()).left_out.append(f"steps ({cause})")
        return source
    return StepSource(plan, chains, None if menu.is_asked_for else sets(), menu)


def _asking(plan: Plan) -> str:
    return next((f"--{field}" for field in options.STEPPING if options.is_set(plan.case, field)), "")


def _menu(plan: Plan) -> Menu:
    return DecodingMenu(plan) if plan.layout and plan.layout.decoder else StreamingMenu(plan)


def _saved_inputs(plan: Plan) -> StoredTrials | None:
    """Where the given inputs are a saved reference with steps."""
    place = plan.case.load_ref or plan.case.inputs
    given = given_inputs(plan) if isinstance(place, Path) and (place / saved.STEPS).exists() else None
    return (
        replace(given, option="--load-ref" if plan.case.load_ref else "--inputs")
        if given and given.data.steps
        else None
    )


def _with_saved_steps(plan: Plan, trials: StoredTrials, sets: Callable[[], Source]) -> Source:
    case, data, steps = plan.case, trials.data, trials.data.steps
    place = f"{trials.option}: {data.source}"
    is_given = any(options.is_set(case, field) for field in options.GIVING)
    if not steps or case.form != "static" or (is_given and not _asking(plan)):
        if _asking(plan):
            raise UsageError(f"{place} holds no steps for {_asking(plan)}; a check with --save-ref saves some")
        source = sets()
        source.left_out += ["steps (the saved reference has none)"] * bool(data.manifest and plan.layout and not steps)
        return source
    trials.inputs(0)  # which must fit the model
    layout = layout_of(plan.model, plan.signature, tuple(f"{made}={fed}" for made, fed in steps.state.items()))
    assert layout
    chains = recorded_chains(data, replace(layout, state=steps.state).hiding_with(steps.hidden))
    if _asking(plan) and not _are_as_asked(plan, chains):
        raise UsageError(f"{place} holds other steps than this command asks for; save them without {trials.option}")
    if not steps.follow_sets and (case.thorough or case.trials) and not case.asks_for_steps:
        raise UsageError(f"{place} holds only steps, and no input sets; save those without {trials.option}")
    source = StepSource(plan, chains, sets() if steps.follow_sets and not replaces_the_sets(plan) else None)
    source.left_out += steps.not_reached
    return source


def _are_as_asked(plan: Plan, chains: Sequence[Chain]) -> bool:
    def facts(own: Sequence[Chain]) -> list[object]:
        counted = [chain for chain in own if not chain.course.is_added] or own[:1]
        return [(dict(one.layout.state), one.course.runs, values_digest([_sorted(one.inputs(0))])) for one in counted]

    try:
        return facts(_menu(plan).chains()) == facts(chains) if plan.layout else False
    except Obstacle:
        return False


def _sorted(values: Values) -> Values:
    return dict(sorted(values.items()))
