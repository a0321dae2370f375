"""How many workers are started, and that waiting for one never becomes waiting for ever."""

from pathlib import Path

import pytest

from checkmodel import Program
from checkmodel.execution import processes
from checkmodel.execution.conversation import describe
from checkmodel.system.background import Background

pytestmark = pytest.mark.cold

LOADER = """
import os, time
from pathlib import Path

def describe(options):
    Path(f"worker-{os.getpid()}").touch()
    while len(list(Path().glob("worker-*"))) < options["company"]:
        time.sleep(0.01)
    return os.getpid()
"""


@pytest.mark.parametrize(("company", "patience"), [(2, 60), (5, 0.05)])
def test_requests_share_one_worker_for_each_core_unless_those_stay_busy(monkeypatch, company, patience):
    Path("meeting.py").write_text(LOADER)
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))
    monkeypatch.setattr(processes.host, "cores", lambda: 2)
    monkeypatch.setattr(processes, "_PATIENCE_SECONDS", patience)
    program = Program("meeting", {"company": company}, fresh_process=False)
    with processes.Processes() as pool:
        requests = [Background(lambda: describe(pool, program, "test", lambda stage: 60)) for _ in range(5)]
        assert len({request.result() for request in requests}) == company
