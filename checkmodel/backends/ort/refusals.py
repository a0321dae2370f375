"""The words in which a GPU's provider declines a node that it has already taken, when it loads or runs it."""

from __future__ import annotations

import re

_NAMES = re.compile(r"Name:'.*?' Status Message:|'[^']*'|\"[^\"]*\"|Node \(.*?\) ")
_OF_A_KERNEL = re.compile(r"Status Message:|/providers/(webgpu|cuda|rocm)/|\bdevice\b")
_DECLINES = re.compile(
    r"does not support|only supports?|not (yet )?(supported|implemented)|\bunsupported\b|NOT_IMPLEMENTED"
    r"|CUDNN_STATUS_NOT_SUPPORTED|CUBLAS_STATUS_NOT_SUPPORTED|cudaErrorNoKernelImageForDevice"
    r"|Too many storage buffers|exceeds the max(imum)? [\w -]*(limit|size)",
    re.IGNORECASE,
)


def is_refusal(message: str) -> bool:
    return bool(_OF_A_KERNEL.search(message) and _DECLINES.search(_NAMES.sub("", message)))
