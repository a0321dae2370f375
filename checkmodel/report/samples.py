"""What reports say about requirements, and about many samples together."""

from __future__ import annotations

import math

from checkmodel.values.results import MeasureResult, OutputResult, Result, Spread
from checkmodel.values.text import count

MEASURE_COLUMNS = ("output", "measure", "value", "required", "result", "missed alone by")
WORST_COLUMNS = ("worst samples", "output", "alone", "measures", "max abs", "cosine")
_LONGEST_BAR = 40


def value_text(measure: MeasureResult) -> str:
    if measure.value is None:  # JSON has no infinity
        return "inf" if measure.passed == (measure.relation == ">=") else "-inf"
    short = f"{measure.value:.6g}"
    # A miss must not look like the bound itself.
    return repr(measure.value) if not measure.passed and float(short) == measure.required else short


def measure_text(measure: MeasureResult) -> str:
    needed = "at least" if measure.relation == ">=" else "at most"
    return f"{measure.name} of {measure.output} is {value_text(measure)}, and must be {needed} {measure.required:.15g}"


def measure_rows(result: Result) -> list[list[str]]:
    total = result.samples.count if result.samples else 1
    return [
        [
            measure.output,
            measure.name,
            value_text(measure),
            f"{measure.relation} {measure.required:.15g}",
            "pass" if measure.passed else "FAIL",
            count(measure.missed_by, "step") if result.steps else f"{measure.missed_by:,} of {count(total, 'sample')}",
        ]
        for measure in result.measures
    ]


def set_name(result: Result, output: OutputResult) -> str:
    """Empty if there is only one input set."""
    name = output.sample or (f"trial {output.trial}" if any(other.trial for other in result.outputs) else "")
    return name if output.step is None else f"{name}, step {output.step}".removeprefix(", ")


def fails_alone(output: OutputResult) -> bool:
    return not (output.passed and all(measure.passed for measure in output.measures))


def is_about_samples(result: Result) -> bool:
    """Named input sets have a table of their own, unless a measure judges them together."""
    return bool(result.data_set or (result.samples and result.measures))


def worst_samples(result: Result) -> list[OutputResult]:
    """The output that says most about each."""
    trials = result.samples.worst if result.samples and is_about_samples(result) and not result.steps else []
    outputs = ([output for output in result.outputs if output.trial == trial] for trial in trials)
    return [
        max(own, key=lambda output: (not output.passed, fails_alone(output), bool(output.measures), _error(output)))
        for own in outputs
        if own
    ]


def _error(output: OutputResult) -> float:
    return math.inf if output.max_abs is None else output.max_abs


def worst_rows(result: Result) -> list[list[str]]:
    """None where every sample is exact."""
    return [
        [
            set_name(result, output),
            output.name,
            "FAIL" if fails_alone(output) else "pass",
            output.detail or ", ".join(f"{own.name} {value_text(own)}" for own in output.measures) or "-",
            "-" if output.detail else f"{_error(output):.3g}",
            "-" if output.cosine is None else f"{output.cosine:.6f}",
        ]
        for output in worst_samples(result)
        if _error(output) or fails_alone(output)
    ]


def tally(result: Result) -> str:
    """How many samples fail, and the worst of them."""
    samples, worst = result.samples, worst_samples(result)
    if not (samples and samples.failed and worst):
        return ""
    verb = "would fail alone" if result.measures else "fails" if samples.failed == 1 else "fail"
    return (
        f"{samples.failed:,} of {count(samples.count, 'sample')} {verb}, the worst being {set_name(result, worst[0])}"
    )


def telling_spreads(result: Result) -> list[Spread]:
    """The most telling first: those of failing outputs, of a required measure, and with more than two values."""
    spreads = result.samples.spreads if result.samples and is_about_samples(result) else []
    failing = {output.name for output in result.outputs if not output.passed}
    return sorted(
        spreads, key=lambda own: (own.output not in failing, not any(own.counts[1:-1]), own.figure == "max abs")
    )


def spread_title(spread: Spread) -> str:
    return f"Samples by {spread.figure} of {spread.output}"


def edges(spread: Spread) -> list[str]:
    """With as many digits as it takes to tell them apart."""
    bars = len(spread.counts)
    values = [spread.low + (spread.high - spread.low) * step / bars for step in range(bars + 1)]
    texts = ([f"{value:.{digits}g}" for value in values] for digits in range(3, 17))
    return next((own for own in texts if len(set(own)) == len(own)), list(map(repr, values)))


def spread_rows(spread: Spread) -> list[list[str]]:
    limits, most = edges(spread), max(spread.counts)
    return [
        [limits[at], "to", limits[at + 1], f"{samples:,}", "#" * math.ceil(_LONGEST_BAR * samples / most)]
        for at, samples in enumerate(spread.counts)
    ]
