"""`check`: one check from Python."""

from __future__ import annotations

from typing import Any

from checkmodel.api.execute import execute
from checkmodel.api.reporting import run_and_report
from checkmodel.execution.processes import Processes
from checkmodel.execution.runner import Runner
from checkmodel.values.case import Case
from checkmodel.values.results import Result


def check(model: Any, ref: Any = None, test: Any = None, extra: Any = None, **settings: Any) -> Result:
    """Compile `model`, a path or an `onnx.ModelProto`, twice; run both; and compare their outputs.

    `ref`, `test` and `extra` are -r, -t and -a. Every other long option is a keyword, such as `atol=1e-5`
    or `shape_info="batch:4"`. `inputs` and `golden` also take dicts or lists of arrays; `inputs` a list of
    dicts, which is a data set; and `golden` a callable, such as a `torch.nn.Module`. Nothing is printed,
    and nothing is written outside the cache unless a keyword asks for it. Bad input raises UsageError.
    """
    return run_and_report({"model": model, "ref": ref, "test": test, "extra": extra, **settings}, _run)


def _run(case: Case) -> Result:
    with Processes(echo=case.log_level == "debug") as processes:
        return execute(case, Runner(processes))
