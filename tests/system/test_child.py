"""A child that prints without end."""

import time
import tracemalloc

import pytest

from checkmodel import StageFailure
from checkmodel.system import child, probes


def test_an_endless_line_costs_no_memory():
    tracemalloc.start()
    try:
        assert probes.ask("cat", "/dev/zero", patience=0.3) == []
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()
    assert probes.ask("sh", "-c", "head -c 1000000 /dev/zero; printf '\\nlast'")[1:] == ["last"]


def test_an_endless_reply_is_a_failure_that_says_so(monkeypatch):
    monkeypatch.setattr(child, "_LONGEST_REPLY", 2**21)
    endless = child.Child(["sh", "-c", "printf {; cat /dev/zero"], interactive=True, variables={})
    with pytest.raises(StageFailure, match="a reply of more than 2 MiB"):
        endless.read_line(child.Log(), time.monotonic() + 30)
    endless.close()
