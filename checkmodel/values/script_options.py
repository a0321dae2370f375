"""The options of onnx-mlir's RunONNXModel.py that checkmodel lacks, and what to use in their place."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Literal

Dialect = Literal["command", "suite", "python"]

# An option of checkmodel's stands in braces, with its value if it takes one, so that each dialect can spell it.
# fmt: off
_ADVICE = {
    "-c --compile-args": "give the flags to the side that is tested, as {test-compile-args FLAGS}",
    "-C --compile-only": "a check always runs what it builds, and {cache-test-model DIR} keeps the build",
    "--config-file": "defaults go under `defaults` in a file for `checkmodel suite`, and the compiler's flag of that "
                     "name goes in {test-compile-args FLAGS}",
    "--verify": "a check always verifies: use {ref-backend ort} for ONNX Runtime, or {golden DIR} for stored outputs",
    "--verify-every-value": "leave it out, since every value is always compared; {rtol R} and {atol A} say how closely",
    "--verify-all-ops": "use {ref-backend ort} with {diagnose}, which after a mismatch finds the nodes that are wrong",
    "--save-onnx": "use {diagnose} with {reproducer DIR}, which after a mismatch saves a model of the guilty nodes",
    "--save-model": "use {cache-test-model DIR}, which keeps the compiled model in a folder under DIR",
    "--load-model": "use {model MODEL} with {cache-test-model DIR}, which loads what an earlier check built there. "
                    "For a library from elsewhere, give {golden DIR} the outputs that the script saves of it",
    "--cache-model": "use {cache-test-model DIR}, and for the reference {cache-ref-model DIR}",
    "-o --default-model-name": "builds are kept by their contents, so {cache-test-model DIR} holds any number of them",
    "--print-signatures": "leave it out, since every report lists the inputs and outputs with their types and sizes, "
                          "and so does {json PATH}",
    "--print-compilation-info": "leave it out, since every report names each side's compiler and flags, and so does "
                                "{json PATH}",
    "--write-compile-log": "{log-level debug} with {no-cache} prints the compiler's output on standard error",
    "--write-runtime-log": "{log-level debug} with {no-cache} prints the compiled code's output on standard error",
    "-onnxmlir-args --onnxmlir-args": "a compiler in a container takes a wrapper script, as {test-compiler PATH}",
}
# fmt: on
ADVICE = {spelling: advice for spellings, advice in _ADVICE.items() for spelling in spellings.split()}
_OPTION = re.compile(r"\{([\w-]+) ?(\w*)\}")
_NO_SUITE_KEY = "log-level"  # `checkmodel suite` takes it as an option


def _spelt(name: str, value: str, dialect: Dialect) -> str:
    if dialect == "python":
        return f"{name.replace('-', '_')}={repr(value) if value.islower() else value or True}"
    if dialect == "suite" and name != _NO_SUITE_KEY:
        return f"`{name}: {value or 'true'}`"
    return f"--{name} {value}".strip()


def refusal(names: Iterable[str], dialect: Dialect) -> str:
    """One line on all of these words, keys or keywords that are the script's. It is empty if none is."""
    clauses = {}
    for word in names:
        name = word.partition("=")[0]
        if advice := ADVICE.get(name if dialect == "command" else f"--{name.replace('_', '-')}"):
            spelt = _OPTION.sub(lambda option: _spelt(option[1], option[2], dialect), advice)
            clauses[name] = f"{name} is an option of RunONNXModel.py: {spelt}"
    return ". ".join(clauses.values())
