"""--print-input and --print-output."""

from __future__ import annotations

from checkmodel.checking.checker import Checked
from checkmodel.tensors.tensor import describe, to_python
from checkmodel.values.case import Case
from checkmodel.values.text import printable_lines


def printed_values(case: Case, checked: Checked) -> list[str]:
    if checked.evidence is None or not (case.print_input or case.print_output):
        return []
    if checked.evidence.source.data_set:
        return ["A data set's values are not printed; give one sample to --inputs to see them.\n"]
    ran = checked.evidence.ran
    if not ran.batch.trials and checked.evidence.step:  # of steps, the one that tells most
        ran = checked.evidence.step
    groups = [("input", ran.batch.inputs)] if case.print_input else []
    if case.print_output:
        groups += [("reference output", ran.reference.outputs), ("test output", ran.test.outputs)]
    texts = []
    for title, sets in groups:
        for trial, values in enumerate(sets):
            is_numbered = trial or case.trials or case.thorough or not checked.result.input_sets
            which = f" (trial {trial})" if is_numbered and len(sets) > 1 else ""
            texts += [f"{title} {name}{which}: {describe(value)}\n{to_python(value)}" for name, value in values.items()]
    return ["\n".join(printable_lines(text)) + "\n" for text in texts]
