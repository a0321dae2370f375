"""Limits that turn an absurd input into a quick refusal. A variable raises each."""

from __future__ import annotations

import os
import re
import resource
from typing import NamedTuple

from checkmodel.values.errors import UsageError
from checkmodel.values.text import byte_size

_UNITS = {"": 1, "K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}


class Limit(NamedTuple):
    variable: str
    default: int
    in_bytes: bool

    @property
    def value(self) -> int:
        text = os.environ.get(self.variable, "").strip()
        if not text:
            return self.default
        match = re.fullmatch(r"([0-9]{1,18}) ?([KMGT]?)(?:I?B)?", text.upper())
        if not match:
            raise UsageError(f"{self.variable}={text} is not a size such as 50000, 500M or 8G")
        return int(match[1]) * _UNITS[match[2]]

    def enforce(self, amount: int, what: str) -> None:
        if amount > self.value:
            show = byte_size if self.in_bytes else "{:,}".format
            raise UsageError(
                f"{what}: {show(min(amount, 2**200))} is over the limit of {show(self.value)}; "
                f"set {self.variable} to raise it"
            )


def confine(most_bytes: int) -> None:
    """For this process and its children: a huge allocation then fails at once, and a crash leaves no file."""
    for kind, most in ((resource.RLIMIT_DATA, most_bytes), (resource.RLIMIT_CORE, 0)):
        soft, hard = resource.getrlimit(kind)
        resource.setrlimit(kind, (most if soft == resource.RLIM_INFINITY else min(soft, most), hard))


INPUT_BYTES = Limit("CHECKMODEL_MAX_INPUT_BYTES", 4 * 2**30, in_bytes=True)
UNPACKED_BYTES = Limit("CHECKMODEL_MAX_UNPACKED_BYTES", 2**30, in_bytes=True)
CACHE_BYTES = Limit("CHECKMODEL_MAX_CACHE_BYTES", 10 * 2**30, in_bytes=True)
HUNT_BYTES = Limit("CHECKMODEL_MAX_HUNT_BYTES", 4 * 2**30, in_bytes=True)
STEP_BUILDS = Limit("CHECKMODEL_MAX_STEP_BUILDS", 64, in_bytes=False)
SUITE_CASES = Limit("CHECKMODEL_MAX_CASES", 100_000, in_bytes=False)
YAML_VALUES = Limit("CHECKMODEL_MAX_YAML_VALUES", 1_000_000, in_bytes=False)
