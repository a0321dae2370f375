"""Asking OpenVINO what a device makes of some properties, before any model is run. It picks a precision by itself."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import NamedTuple

from checkmodel.backends.openvino.dialect import PRECISION, Wishes
from checkmodel.system import probes
from checkmodel.values.errors import UsageError

_ASK = (
    "import sys; sys.path[0] = sys.argv[1]; "
    "from checkmodel.backends.openvino.loader import print_survey; print_survey(sys.argv[2])"
)
_PATIENCE_SECONDS = 120


class Survey(NamedTuple):
    hardware: str
    precision: str  # by OpenVINO's name; `dynamic` leaves each node the type that the device has for it
    capabilities: list[str]


def survey(wishes: Wishes, variables: dict[str, str]) -> Survey:
    """Raises UsageError for all that OpenVINO would refuse, and for a precision that it would not use."""
    root = Path(__file__).resolve().parents[3]
    # Answers are remembered by the question, so that has to name the variables which change them.
    question = ("-c", _ASK, str(root), json.dumps(wishes), json.dumps(variables))
    printed = probes.answer(sys.executable, *question, patience=_PATIENCE_SECONDS)
    last = printed.rpartition("\n")[2]
    if not last.startswith("{"):
        raise UsageError(f"OpenVINO crashed or hung when it was asked about its device {wishes.device}")
    answer = json.loads(last)
    if "refusal" in answer:
        raise UsageError(answer["refusal"])
    found = Survey(**answer)
    if (asked := wishes.properties.get(PRECISION, found.precision)) != found.precision:
        raise UsageError(f"OpenVINO would compute in {found.precision}, not in {asked}, on this {found.hardware}")
    return found
