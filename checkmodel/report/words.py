"""The phrases that all reports share."""

from __future__ import annotations

import math
import shlex
from collections import Counter, defaultdict
from collections.abc import Sequence

from checkmodel.report import margins, samples, sides, steps
from checkmodel.values.records import OUTCOMES, Change, Record, Summary
from checkmodel.values.results import InputSummary, OutputResult, Result, SideSummary, Timing
from checkmodel.values.terms import BisectVerdict
from checkmodel.values.text import count, listing

OUTPUT_COLUMNS = ("output", "type", "result", "mismatched", "max abs", "max rel", "cosine", "tightest atol")
SET_COLUMNS = ("trial", "set", "sizes", "values", "result", "max abs", "tolerance", "used")
BISECT: dict[BisectVerdict, str] = {
    "good": "good",
    "bad": "bad, since it fails as in the given result",
    "skip": "skip, since it fails in another way than in the given result",
}
_KNOWN_FAILURE = "known-failure"
_VERBS = {"error": "failed", "crash": "crashed", "timeout": "timed out", "memory": "misused memory"}


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:.3g}"


def share(part: int, whole: int) -> str:
    return f"{part:,} of {whole:,}" + (f" ({100 * part / whole:.3g}%)" if part else "")


def worst_trials(outputs: Sequence[OutputResult]) -> list[OutputResult]:
    """Each output's worst trial, failures first."""
    worst: dict[str, OutputResult] = {}
    for output in sorted(outputs, key=lambda item: (item.trial, item.passed)):
        known = worst.setdefault(output.name, output)
        if _badness(output) > _badness(known):
            worst[output.name] = output
    return sorted(worst.values(), key=lambda item: item.passed)


def _badness(output: OutputResult) -> tuple[bool, bool, float, float]:
    needed = float("inf") if output.tightest_atol is None else output.tightest_atol
    if output.rounding and not output.by_measures:  # each trial has a scale of its own
        needed /= output.rounding
    return not output.passed, output.picture is not None, needed, output.max_abs or 0


def output_rows(result: Result) -> list[tuple[bool, list[str]]]:
    """Whether each passed, and its cells: over all samples together, or else in its worst trial."""
    if result.samples and samples.is_about_samples(result):
        shown, is_together = result.samples.outputs, True
    else:
        shown, is_together = worst_trials(result.outputs), False
    state = steps.state_in_one(result, shown if is_together else result.outputs)
    titled = [("", own) for own in shown if not (state and own.name in result.state)]
    titled += [(f"{state[0]} ", state[1])] if state else []
    return [
        (own.passed, _output_row(own, title, "" if is_together else samples.set_name(result, own)))
        for title, own in sorted(titled, key=lambda entry: entry[1].passed)
    ]


def _output_row(output: OutputResult, title: str, where: str) -> list[str]:
    name = title + output.name + (f" ({where})" if where else "")
    if output.reason not in (None, "values"):
        return [name, output.type, f"FAIL: {output.reason}", *["-"] * 5]
    if output.passed and output.detail:
        return [name, output.type, "excused: shape", *["-"] * 5]
    # JSON has no infinity, so an error without a bound comes back from a file as None.
    errors = ["inf" if value is None else number(value) for value in (output.max_abs, output.max_rel)]
    cosine = "-" if output.cosine is None else f"{output.cosine:.6f}"
    tightest = "exact" if output.exact else "none" if output.tightest_atol is None else f"{output.tightest_atol:g}"
    return [
        name,
        output.type,
        "pass" if output.passed else "FAIL",
        "-" if output.by_measures else share(output.mismatched, output.total),
        *errors,
        cosine,
        "-" if output.by_measures else tightest,
    ]


def data_set_text(result: Result) -> str:
    return f"{result.data_set.source}: {count(result.data_set.count, 'sample')}" if result.data_set else ""


def shown_inputs(result: Result) -> tuple[str, list[InputSummary]]:
    """A title, and the inputs of the set that failed, or else of the first."""
    trial = result.failing_trial
    if trial and trial < len(result.input_sets):
        return f"trial {trial}", steps.inputs_with_one_state(result, result.input_sets[trial].inputs)
    return "input", steps.inputs_with_one_state(result, result.inputs)


def set_rows(result: Result) -> list[list[str]]:
    """Each named input set, with the output that came nearest to failing on it."""
    by_trial = defaultdict(list)
    for output in result.outputs:
        by_trial[output.trial].append(output)
    rows = []
    for trial, about in enumerate(result.input_sets):
        worst = max(
            by_trial[trial], key=lambda output: (not output.passed, not output.exact, _badness(output)), default=None
        )
        if worst is None:
            figures = ["FAIL" if trial == result.failing_trial else "-", "-", "-"]
        else:
            figures = [
                "FAIL" if not worst.passed else "vacuous" if all(o.vacuous for o in by_trial[trial]) else "pass",
                number(worst.max_abs),
                _set_tolerance(worst),
            ]
        rows.append(
            [str(trial), about.name or "-", about.sizes or "-", about.values, *figures, margins.of_a_set(result, trial)]
        )
    return rows


def _set_tolerance(output: OutputResult) -> str:
    if output.exact:
        return "rounding" if output.excused else "exact"
    if output.by_measures and output.step is not None:
        return "-"
    return number(output.atol) if output.rule == "rounding" else _rule(output) or "-"


def _rule(output: OutputResult) -> str:
    """What the user gave, and how rounding joins it. Empty if rounding is all, or no values were compared."""
    if output.rtol is None or output.atol is None:
        return ""
    whole = f"rtol {output.rtol:g}, atol {output.atol:g}"
    half = f"atol {output.atol:g}" if output.atol_source == "given" else f"rtol {output.rtol:g}"
    rules = {
        "given": whole,
        "given-or-rounding": f"{whole} or rounding",
        "given-plus-rounding": f"{half} plus rounding",
    }
    return rules.get(output.rule, "")


def tolerance_text(result: Result) -> str:
    """Where the allowance for rounding came from. A table of sets has each one's value; otherwise they are here."""
    rounded = [output for output in worst_trials(result.outputs) if output.rule != "given" and not output.by_measures]
    if not (result.tolerance or any(output.rounding and output.atol_source != "unmeasured" for output in rounded)):
        return ""
    if not (method := result.tolerance) and any(notice.code == "tolerance-not-measured" for notice in result.warnings):
        return ""
    method = method or "the least that is allowed for rounding; no output needed more"
    values = [f"{number(output.rounding)} for {output.name}" for output in rounded if output.rounding]
    text = f"up to {listing(values, 3)}: {method}" if values and not result.input_sets else method
    excused = sum(output.excused for output in result.outputs)
    text += (
        f"; {count(excused, 'element')} that it can tip {'was' if excused == 1 else 'were'} excused" if excused else ""
    )
    return text if rounded else ""


def rounding_advice(result: Result) -> str:
    """For a tolerance of the user's that fails on what is only rounding."""
    needed = result.passing_atol
    if result.status != "mismatch" or not needed:
        return ""
    has_others = any(output.name not in needed and not output.exact for output in result.outputs)
    named = [f"{name}={atol:g}" for name, atol in needed.items()]
    values = named if has_others and len(needed) <= 3 else [f"{max(needed.values()):g}"]
    options = shlex.join(word for value in values for word in ("--atol", value))
    return (
        f"That is only rounding, so the tolerance is too tight. It passes with {options}, or with no tolerance given."
    )


def timing_facts(result: Result) -> list[tuple[str, str]]:
    timed = sides.both(result) if result.timed else []
    facts = [(f"{role} time", _times(side, side.timing)) for role, side in timed if side.timing]
    if speedup := result.speedup:
        spread = (
            "from one run each" if speedup.low is None else f"{speedup.low:.3g} to {speedup.high:.3g} by the quartiles"
        )
        text = f"the test side is {speedup.median:.3g} times as fast as the reference ({spread})"
        if any(side.realism != "hardware" for _, side in timed):
            text += "; a side is emulated or simulated, so this says nothing about the hardware"
        facts.append(("speed-up", text))
    return facts


def _times(side: SideSummary, timing: Timing) -> str:
    compiled = f"compile {_duration(timing.compile)}" + (" (cached)" if side.cached else "")
    text = f"{compiled}, load {_duration(timing.load)}, run {_duration(timing.run)}"
    extremes = f"{_duration(timing.fastest)} to {_duration(timing.slowest)}"
    return text + (f" (the median of {timing.runs:,}, from {extremes})" if timing.runs > 1 else "")


def _duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.1 else f"{1000 * seconds:.3g} ms"


def detailed_outputs(result: Result) -> list[OutputResult]:
    """The failures that have elements or shapes to show."""
    shown = [output for output in result.outputs if not output.passed and (output.worst or output.detail)]
    if state := steps.state_in_one(result, shown):
        return [state[1], *worst_trials([output for output in shown if output.name not in result.state])]
    return worst_trials(shown)


def output_facts(result: Result, output: OutputResult) -> str:
    where = samples.set_name(result, output)
    title = f"{output.name}, {where}" if where else output.name
    if output.detail:
        return f"{title}: {output.detail}"
    tolerance = "must match exactly" if output.exact else _rule(output) or "beyond what rounding explains"
    if output.rule == "rounding" and not output.exact:
        tolerance += f", which is at most {number(output.rounding)}"
    text = f"{title}: {share(output.mismatched, output.total)} differ ({tolerance})"
    if output.by_measures and output.max_abs in (None, math.inf):
        text = f"{title}: one side has NaN or an infinity where the other has not, which no measure excuses"
    together = result.samples.outputs if result.samples else [] if where else [output]
    top1 = next((own.top1_agreement for own in together if own.name == output.name), None)
    over = f" over all {count(result.samples.count, 'input set')}" if result.samples else ""
    return text if top1 is None else f"{text}; top-1 agrees in {100 * top1:.4g}% of rows{over}"


def headline(result: Result) -> str:
    """The verdict in one line."""
    if result.message:
        return result.message
    if failure := result.failure:
        verb = "is not supported" if failure.unsupported else _VERBS.get(failure.symptom, "failed")
        return f"the {failure.side} side {verb} at the {failure.stage} stage{_where(result)}{_elsewhere(result)}"
    outputs = worst_trials(result.outputs)
    failed = [output.name for output in outputs if not output.passed]
    trials = result.samples.count if result.samples else len({output.trial for output in result.outputs})
    missed = [measure for measure in result.measures if not measure.passed]
    if missed:
        text = samples.measure_text(missed[0]) + (f" ({len(missed) - 1} more missed)" if missed[1:] else "")
    elif failed:
        verb = "differs" if len(failed) == 1 else "differ"
        text = f"{len(failed)} of {count(len(outputs), 'output')} {verb}: {listing(failed, 3)}{_where(result)}"
    else:
        text = f"{count(len(outputs), 'output')} {'agrees' if len(outputs) == 1 else 'agree'}{_within(result)}"
        if result.data_set or result.input_sets:
            text += f" on {count(trials, 'sample' if result.data_set else 'input set')}{steps.extent(result)}"
        elif trials > 1:
            text += f" in {trials} trials"
    text += f"; {tally}" if (tally := samples.tally(result)) else ""
    text += f" ({'; '.join(caveats(result))})" if caveats(result) else ""
    return text if failed else text + _how_little(result, trials)


def caveats(result: Result) -> list[str]:
    return list(dict.fromkeys(text for _, side in sides.both(result) for text in sides.caveats(side)))


def _elsewhere(result: Result) -> str:
    """Where the side that failed was."""
    side = dict(sides.both(result)).get(result.failure.side) if result.failure else None
    return f" ({sides.whereabouts(side)})" if side and sides.whereabouts(side) else ""


def _within(result: Result) -> str:
    if result.measures:
        return (
            f" by {listing(dict.fromkeys(f'{own.name}{own.relation}{own.required:.15g}' for own in result.measures))}"
        )
    inexact = [output for output in result.outputs if not output.exact]
    if inexact and all(output.atol_source == "measured" and output.rule == "rounding" for output in inexact):
        return " within the measured tolerance"
    if not inexact and any(output.excused for output in result.outputs):
        return " but for what rounding explains"
    rules = {_rule(output) for output in inexact if output.rule != "given-or-rounding"}
    return f" within {rule}" if len(rules) == 1 and (rule := rules.pop()) else ""


def _where(result: Result) -> str:
    later = f", but not before run {result.failing_run + 1} of a loaded build" if result.failing_run else ""
    step = "" if result.first_failing_step is None else f", first at step {result.first_failing_step}"
    return _in_which_set(result) + step + later


def _in_which_set(result: Result) -> str:
    trial = result.failing_trial
    if result.failure and result.failure.sample:
        return f", on the sample {result.failure.sample}"
    if trial is None or trial >= len(result.input_sets):
        return ""
    about, others = result.input_sets[trial], len({output.trial for output in result.outputs if not output.passed}) - 1
    text = f", in trial {trial} ({'; '.join(filter(None, [about.sizes, about.values]))})"
    return text + (f" and {others} more" if others > 0 else "")


def _how_little(result: Result, trials: int) -> str:
    """Stored outputs, and a model without inputs, leave nothing more to try."""
    if (
        result.input_sets
        or result.data_set
        or not result.inputs
        or not result.reference
        or result.reference.source
        or (result.reference.backend == "golden" and not result.reference.version)
    ):
        return ""
    if result.measures and trials == 1:
        return "; only 1 sample was measured, and --inputs takes a folder of them"
    return f"; only 1 {'input set' if trials == 1 else 'shape'} was tried, and --trials N or --thorough tries more"


def record_status(record: Record) -> str:
    """One word: a failure's own status says more than "failed"."""
    word = tally_word(record)
    return record.result.status if word == "failed" else word


def tally_word(record: Record) -> str:
    """Its outcome, as the file of --known changes that."""
    outcome = record.label.outcome
    if record.expected == OUTCOMES[outcome]:
        return outcome
    if record.expected:
        return "passed" if record.result.passed else _KNOWN_FAILURE
    return "unsupported" if outcome == "allowed-unsupported" else "failed"


def record_headline(record: Record) -> str:
    outcome, reason = record.label.outcome, record.label.reason
    if outcome == "skipped":
        return reason or "skipped"
    if outcome == "unexpected-pass":
        return f"it passed, but is expected to fail: {reason}"
    if outcome == "failed" and reason:
        return f"{headline(record.result)}, which is not the failure of its xfail: {reason}"
    return headline(record.result) + (f" (xfail: {reason})" if outcome == "expected-failure" else "")


def totals(outcomes: Counter[str]) -> str:
    *others, passed = OUTCOMES
    names = (*others, _KNOWN_FAILURE, passed)
    return ", ".join(f"{outcomes[name]:,} {name}" for name in names if outcomes[name]) or "no cases"


def comparisons(summary: Summary) -> list[tuple[str, list[Change]]]:
    titled = (("Against the baseline", summary.changes), ("Against the known results", summary.known_changes))
    return [(title, changes) for title, changes in titled if changes is not None]
