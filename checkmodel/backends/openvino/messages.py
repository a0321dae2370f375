"""What OpenVINO's errors mean."""

from __future__ import annotations

import re

_NO_NEWS = re.compile(
    r"Exception from \S+:\d+:|Check 'false' failed at \S+:\d+:|FrontEnd API failed with \w+:|Summary:"
    r"|Model wasn't fully converted.*|-- Conversion is failed for.*|\s*"
)
_USERS_TEXT = re.compile(r"'[^'\n]*'|\"[^\"\n]*\"|with name:? \S+")
_UNSUPPORTED = re.compile(
    r"No conversion rule found for operations|Unsupported operation of type"
    r"|\b(is|are) (currently )?(not supported|unsupported|not implemented)|\b[Uu]nsupported (data |element )?type"
    r"|\bdoes not support|\b[Oo]nly\b.* (is|are) supported|\b(supports only|only support(s|ed))\b"
)


def cause_of(error: Exception) -> str:
    """Its last line says what is wrong. That goes first, since failures are told apart by their first lines."""
    lines = [line.removeprefix("-- ") for line in str(error).splitlines() if not _NO_NEWS.fullmatch(line)]
    return "\n".join([*lines[-1:], *lines[:-1]]) or str(error)


def is_unsupported(error: str) -> bool:
    return bool(_UNSUPPORTED.search(_USERS_TEXT.sub("", error.replace("n't ", " not "))))
