"""A stand-in plug-in as written for version 0.1, with the imports that it took then. It must stay as it is."""

from pathlib import Path

from checkmodel.backends.base import package_version
from checkmodel.errors import UsageError
from checkmodel.results import Accelerator, Notice
from checkmodel.spec import Flags

import checkmodel


class Old(checkmodel.Backend):
    name = "old"
    disable_flag = "--no-pass="

    def configure(self, model):
        known: Flags = (*self.levels, "--npu")
        for flag in self.flags:
            if flag not in known and not flag.startswith(("--no-pass=", "--bias=")):
                raise UsageError(f"old does not understand {flag}")
        # Names of its own, which a later seam must not take for its.
        self.device, self.dialect, self.passes, self.identity = "cpu", None, 3, ()
        self.version = package_version("numpy")
        self.wants_accelerator = "--npu" in self.flags

    def compile(self, job):
        levels = [flag for flag in self.flags if flag in self.levels]
        broken = levels[-1:] in (["-O2"], ["-O3"]) and not any("Careless" in flag for flag in self.flags)
        bias = sum(float(Path(flag[7:]).read_text()) for flag in self.flags if flag.startswith("--bias="))
        job.warnings.append(Notice("compiler-warning", "old is old"))
        if self.wants_accelerator:
            job.accelerator = Accelerator("OldNPU", [], [node.name for node in job.model.proto.graph.node])
        _, bias = job.cached([broken, bias], lambda folder: bias + broken)
        return checkmodel.Program(__name__, {"model": str(job.model.path), "bias": bias}, fresh_process=False)


def describe(options):
    return {"passes": ["Careful", "Careless"]}


def load(options):
    from checkmodel.worker import ort

    run = ort.load({**options, "level": 0, "disable": [], "config": {}, "provider": "CPU", "threads": 1})
    return lambda inputs: {name: value + options["bias"] for name, value in run(inputs).items()}
