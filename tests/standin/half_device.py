"""A stand-in plug-in that uses the whole seam, and only public names. It compiles nothing: it rewrites the model.

Its device rounds to float16, its pass DropNeg is wrong on purpose, and its flags are like no built-in backend's.
"""

import json
from pathlib import Path

import checkmodel

ON_DEVICE = ("MatMul", "Tanh")
PASSES = ["Tidy", "DropNeg", "Hoist"]


class HalfDialect(checkmodel.Dialect):
    takes_value = settings_flags = ("plan",)
    shapes_flag = target_flag = None

    def paths_in(self, flag):
        return ()


class Npu(checkmodel.Device):
    def __init__(self, kept):
        super().__init__("HalfNPU", checkmodel.NumberFormat("float16", 0.01))
        self.kept = kept

    def keep_off(self, nodes, model, save):
        return (f"--plan={save('plan.txt', ' '.join([*self.kept, *(node.name for node in nodes)]))}",)


class HalfDevice(checkmodel.Backend):
    name = "standin-half"
    levels = ("--opt=none", "--opt=full")
    default_level = "--opt=none"
    flag_dialect = HalfDialect()

    def configure(self, model):
        flags = self.flags_in_dialect(self.flags)
        for flag in flags:
            if not flag.level and flag.name not in ("npu", "plan", "without"):
                raise checkmodel.UsageError(f"the stand-in does not understand {flag.words[0]}")
        self.version = "0"
        self.npu = any(flag.name == "npu" and flag.value is None for flag in flags)
        self.kept = Path(plan).read_text().split() if (plan := flags.value_of("plan")) else []
        skipped = {flag.value for flag in flags if flag.name == "without"}
        self.passes = [name for name in PASSES if flags.level == "--opt=full" and name not in skipped]

    def settings(self):
        return [self.name, self.npu, self.kept, self.passes]

    def fingerprint(self, job):
        return self.version

    def describe_device(self):
        return Npu(self.kept) if self.npu else None

    def list_passes(self, job):
        return PASSES

    def flags_to_disable(self, passes):
        return tuple(f"--without={name}" for name in passes)

    def read_failure(self, failure):
        return checkmodel.Reading("unsupported" if failure.output.startswith("LookupError") else "fault")

    def compile(self, job):
        graph, steps = job.model.proto.graph, []
        for node in graph.node:
            operator = "Identity" if node.op_type == "Neg" and "DropNeg" in self.passes else node.op_type
            placed = self.npu and operator in ON_DEVICE and node.name not in self.kept
            steps.append([operator, list(node.input), node.output[0], placed, node.name])
        if self.npu:
            on, off = ([step[4] for step in steps if step[3] == placed] for placed in (True, False))
            job.accelerator = checkmodel.Accelerator("HalfNPU", on, off)
        weights = {tensor.name: job.model.read(tensor).numpy().tolist() for tensor in graph.initializer}
        plan = {"steps": steps, "weights": weights, "outputs": [info.name for info in graph.output]}
        folder, _ = job.cached(self.settings(), lambda target: (target / "plan.json").write_text(json.dumps(plan)))
        return checkmodel.Program(__name__, {"plan": str(folder / "plan.json")}, fresh_process=False)


def load(options):
    import numpy as np

    plan = json.loads(Path(options["plan"]).read_text())
    kernels = {"Add": np.add, "Identity": np.copy, "MatMul": np.matmul, "Neg": np.negative, "Tanh": np.tanh}
    if unknown := {step[0] for step in plan["steps"]} - kernels.keys():
        raise LookupError(f"no kernel for {unknown}")

    def run(inputs):
        values = {name: np.float32(weight) for name, weight in plan["weights"].items()}
        values.update((name, tensor.numpy()) for name, tensor in inputs.items())
        for operator, operands, result, placed, _ in plan["steps"]:
            arrays = [values[name].astype(np.float16 if placed else np.float32) for name in operands]
            values[result] = kernels[operator](*arrays).astype(np.float32)
        return {name: values[name] for name in plan["outputs"]}

    return run
