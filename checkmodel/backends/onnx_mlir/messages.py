"""What onnx-mlir's errors mean."""

from __future__ import annotations

import re

from checkmodel.backends import mlir, tools
from checkmodel.backends.api import Reading
from checkmodel.values.errors import StageFailure

NO_NNPA_CODE = "No NNPA code is generated"
_LINK_EXIT_CODE = 12
_TOOL_EXIT_CODES = {8: "opt", 9: "llc"}
_LINKER = re.compile(r"^\S*\b(ld(\.\w+)?|collect2): |^\S+: error: linker command failed", re.MULTILINE)
# An operation of a lower dialect that cannot be legalised is one that the compiler made itself.
_UNSUPPORTED = re.compile(
    r"failed to legalize operation 'onnx\.|(?<![\w.'-])(not supported|unsupported|not implemented)(?![\w'-])",
    re.IGNORECASE,
)
# Progress, marked warnings, other tools' lines, and the sentences that only follow an error.
_NO_DIAGNOSTIC = re.compile(
    r"\[\d+/\d+\] |\s|(.*: )?(warning|note|remark|error)\b|.*(shape inference failed|Failed to scan)", re.IGNORECASE
)
_BACK_END = re.compile(r"^(\S*/)?(opt|llc)(-[0-9]+)?: ", re.MULTILINE)
_UNKNOWN_MACHINE = re.compile(r"^\S*: error: invalid target '", re.MULTILINE)


def is_link_failure(failure: StageFailure) -> bool:
    return failure.exit_code == _LINK_EXIT_CODE or bool(_LINKER.search(failure.output))


def failing_tool(failure: StageFailure) -> str | None:
    """LLVM's opt or llc, which onnx-mlir runs after its own passes."""
    found = _BACK_END.search(failure.output)
    return found[2] if found else _TOOL_EXIT_CODES.get(failure.exit_code or 0)


def unknown_processor(output: str) -> str | None:
    """LLVM says so without calling it a warning, and goes on for its default processor."""
    found = re.search(r"^'(.+)' is not a recognized processor for this target", output, re.MULTILINE)
    return found[1] if found else None


def read(failure: StageFailure, forwards_flags: bool) -> Reading:
    """Unless the user `forwards_flags` to them, a flag that opt or llc rejects is one that onnx-mlir chose itself."""
    rejected = tools.rejected_flag(failure, mlir.REJECTED_FLAG)
    if rejected and (forwards_flags or not _BACK_END.search(failure.output)):
        return rejected
    if not failure.tool or failure.symptom != "error":
        return Reading()
    if _UNKNOWN_MACHINE.search(failure.output):
        return Reading("fault", "--march must be a name that LLVM knows, such as x86-64; `native` works only on IBM Z.")
    return Reading("unsupported" if _UNSUPPORTED.search(_error_in(failure.output)) else "fault")


def _error_in(output: str) -> str:
    """Its passes print their diagnostics bare, warnings too. They stop at an error, so that is the last one."""
    bare = [line for line in mlir.lines_without_strings(output) if line and not _NO_DIAGNOSTIC.match(line)]
    return re.sub(r"\S*/\S*", "", mlir.first_error(output) or "".join(bare[-1:]))  # nor do paths count
