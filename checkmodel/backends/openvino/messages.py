"""What OpenVINO's errors mean."""

from __future__ import annotations

import re

_WHERE_RAISED = re.compile(r"^Exception from \S+:\d+:$|^Check 'false' failed at \S+:\d+:$", re.MULTILINE)
_USERS_TEXT = re.compile(r"'[^'\n]*'|\"[^\"\n]*\"|with name:? \S+")
_UNSUPPORTED = re.compile(
    r"No conversion rule found for operations|Unsupported operation of type"
    r"|\b(is|are) (currently )?(not supported|unsupported|not implemented)|\b[Uu]nsupported (data |element )?type"
    r"|\bdoes not support|\b[Oo]nly\b.* (is|are) supported|\b(supports only|only supported)\b"
)


def cause_of(error: Exception) -> str:
    """Without the lines that only name each C++ file that passed it on."""
    return "\n".join(filter(None, _WHERE_RAISED.sub("", str(error)).splitlines()))


def is_unsupported(error: str) -> bool:
    return bool(_UNSUPPORTED.search(_USERS_TEXT.sub("", error.replace("n't ", " not "))))
