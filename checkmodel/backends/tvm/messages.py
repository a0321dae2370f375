"""What TVM's errors mean."""

from __future__ import annotations

import re

IMPORTER = "TVM's ONNX importer raised "
# It declines with any type of exception, so its words must tell that from a fault.
_DECLINED = re.compile(
    r"^(OpNotImplemented|NotImplementedError):|\bnot (yet |currently )?(supported|implemented)|\b[Uu]nsupported\b"
    r"|\b[Oo]nly\b.*\bsupport|\bdoes not support|requires a statically|must be a constant|cannot handle ShapeExpr"
    r"|no value in Constant|requires the input new shape to be Shape|datatype should be one of"
)
_DECLINED_LATER = re.compile(r"\bonly supports?\b")  # such as the types of a kernel
_USERS_TEXT = re.compile(r"'[^'\n]*'|\"[^\"\n]*\"|Node .*(?= cannot handle)")


def is_unsupported(error: str) -> bool:
    declined = _DECLINED if error.startswith(IMPORTER) else _DECLINED_LATER
    return bool(declined.search(_USERS_TEXT.sub("", error.removeprefix(IMPORTER))))
