"""What ONNX Runtime's errors mean."""

from __future__ import annotations

import re

from checkmodel.backends.api import Reading
from checkmodel.values.errors import StageFailure

_USERS_TEXT = re.compile(r"Load model from .*? failed:|'[^']*'|\"[^\"]*\"|Node \(.*?\) ")
_TOO_NEW = re.compile(r"Opset \d+ is under development|Unsupported model IR version[^\n]*")
_UNSUPPORTED = re.compile(
    r"\[ONNXRuntimeError\] : 9 : NOT_IMPLEMENTED|only \*guarantees\* support|is not a registered function/op"
    r"|No Op registered for|is not currently registered or supported"
)


def read(failure: StageFailure) -> Reading:
    error = _USERS_TEXT.sub("", failure.output)
    if too_new := _TOO_NEW.search(error):
        return Reading("too-new", too_new.group())
    return Reading("unsupported" if _UNSUPPORTED.search(error) else "fault")
