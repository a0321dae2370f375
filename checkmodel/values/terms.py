"""The fixed words of a result.

They are literal types, so mypy checks every use, and callers still get plain strings.
"""

from __future__ import annotations

from typing import Literal

Status = Literal["pass", "mismatch", "error", "test-failed", "inconclusive", "reference-failed", "skipped"]
Role = Literal["reference", "test"]
Stage = Literal["compile", "load", "run"]
Symptom = Literal["error", "crash", "timeout", "memory"]
Reason = Literal["values", "shape", "dtype", "missing", "extra"]
Vacuity = Literal["empty", "infinite", "zeros", "constant", "unstable"]
ToleranceSource = Literal["default", "given", "measured", "unmeasured"]
Rule = Literal["rounding", "given", "given-plus-rounding", "given-or-rounding"]
# How a side computes in a 16-bit format, from the most rounding to the least: it rounds every step, also inside a sum;
# every step but those of a product's sums; each call's result; only what its fused kernels store;
# or only the operands of its float32 products.
NarrowArithmetic = Literal["stepwise", "wide-products", "by-call", "fused", "operands"]
Kind = Literal[
    "rounding",
    "wrong-code",
    "reference-wrong",
    "precision-loss",
    "overflow",
    "nondeterministic",
    "build-failure",
    "memory",
    "undetermined",
]
CaseOutcome = Literal[
    "failed", "unexpected-pass", "unsupported", "expected-failure", "allowed-unsupported", "skipped", "passed"
]
ChangeKind = Literal[
    "newly-failing", "newly-unsupported", "newly-skipped", "fails-differently", "error-grew", "mended", "gone"
]
BisectVerdict = Literal["good", "bad", "skip"]
FORMS = ("static", "dynamic", "constant")

EXIT_CODES: dict[Status, int] = {
    "pass": 0,
    "mismatch": 1,
    "error": 2,
    "test-failed": 3,
    "inconclusive": 4,
    "reference-failed": 5,
}
INTERNAL_ERROR = 70
BISECT_CODES: dict[BisectVerdict, int] = {"good": 0, "bad": 1, "skip": 125}

KIND_MEANINGS: dict[Kind, str] = {
    "rounding": "both sides are as near to the exact result as rounding allows, so the tolerance is too tight",
    "wrong-code": "the test side's result is wrong by far more than rounding explains",
    "reference-wrong": "the test side's result is right, and the reference's is wrong",
    "precision-loss": "the test side computes in a narrower number format, and that explains the difference",
    "overflow": "a value is too large for the number format that it is computed in",
    "nondeterministic": "one build gives different results each time that it runs",
    "build-failure": "the model does not compile, load or run",
    "memory": "the compiled code reads or writes outside a buffer, or changes an input",
    "undetermined": "the sides differ, but the evidence does not show which one is wrong",
}

NOT_QUANTISED = "not-quantised"
WARNING_CODES = (
    "backend-assumed",
    "beyond-limits",
    "beyond-rounding",
    "branch-not-reached",
    "compiler-warning",
    "earlier-mismatch",
    "emulated",
    "hidden-flags",
    "inputs-rejected",
    "interface-differs",
    "march-assumed",
    "march-ignored",
    "nan",
    "no-simd",
    "not-guarded",
    NOT_QUANTISED,
    "not-saved",
    "option-unused",
    "out-of-range",
    "precision-narrowed",
    "precision-widened",
    "random-operators",
    "reference-differs",
    "same-build",
    "simulated",
    "tolerance-not-measured",
    "unread-files",
    "vacuous",
)
