"""Variables of the environment that change what a runtime computes."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from checkmodel.backends.api import Backend, Job

OPENMP = r"OMP_\w+"
NUMPY = rf"{OPENMP}|(OPENBLAS|GOTO|MKL)_\w+|NPY_(DIS|EN)ABLE_CPU_FEATURES"
# Schedulers set these for every job, as Dask does, so a warning of them would be no news.
_ROUTINE = re.compile(rf"{OPENMP}|(OPENBLAS|GOTO|MKL)_NUM_THREADS")


class Fingerprint(NamedTuple):
    """Of a backend that keeps builds. Those outlast a change in the variables that they are run under."""

    build: object
    variables: dict[str, str]


def build_fingerprint(job: Job) -> object:
    return job.fingerprint.build if isinstance(job.fingerprint, Fingerprint) else job.fingerprint


def matching(pattern: str) -> dict[str, str]:
    """Those that are set now, by a regular expression for their names."""
    return {name: os.environ[name] for name in sorted(filter(re.compile(pattern).fullmatch, os.environ))}


def declare(backend: Backend, found: Mapping[str, str]) -> None:
    """Have a reproducer set them again, and reports show them."""
    backend.variables += tuple(found)
    backend.hidden_flags += tuple(f"{name}={value}" for name, value in found.items() if not _ROUTINE.fullmatch(name))
