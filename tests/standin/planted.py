"""A stand-in compiler for hunts. Its passes rewrite the model, which then runs on ONNX Runtime without optimisation.

Commute moves constants to the right. It is sound, unless --plant=commute lets it do that to Sub too. The other
plants strike at one operator each.
"""

import os
import random
import time

import checkmodel

PASSES = ["Tidy", "Commute", "Lower"]
STRIKES = {"crash": "Erf", "hang": "Tanh", "hog": "Sin", "lack": "Cos", "drop": "Neg", "race": "Exp"}


def nodes_in(graph):
    for node in graph.node:
        yield node
        yield from (inner for entry in node.attribute for inner in nodes_in(entry.g))


class Planted(checkmodel.Backend):
    name = "standin-planted"
    levels = ("-O0", "-O1")
    disable_flag = "--without="
    has_builds = False

    def configure(self, model):
        flags = self.flags_in_dialect(self.flags)
        given = {name: ",".join(flag.value for flag in flags if flag.name == name) for name in ("plant", "without")}
        self.version, self.plants, self.log = "0", given["plant"].split(","), flags.value_of("log")
        self.passes = [name for name in PASSES if flags.level == "-O1" and name not in given["without"].split(",")]

    def list_passes(self, job):
        return PASSES

    def compile(self, job):
        model = type(job.model.proto).FromString(job.model.proto.SerializeToString())
        constants = {tensor.name for tensor in model.graph.initializer}
        commuting = ["Add", "Mul", *(["Sub"] if "commute" in self.plants else [])] if "Commute" in self.passes else []
        for node in model.graph.node:
            if node.op_type in commuting and node.input[0] in constants:
                node.input.reverse()
        if self.log:
            with open(self.log, "a") as stream:  # noqa: PTH123
                print(len(model.graph.node), file=stream)
        operators = {node.op_type for node in nodes_in(model.graph)}
        struck = [plant for plant in self.plants if STRIKES.get(plant) in operators and "Lower" in self.passes]
        (job.folder / "model.onnx").write_bytes(model.SerializeToString())
        options = {"model": str(job.folder / "model.onnx"), "struck": struck}
        return checkmodel.Program(__name__, options, fresh_process=False)


class Slow(Planted):
    """The same, but it says that it builds files, so a hunt takes each compile to be costly."""

    name = "standin-slow"
    has_builds = True


def load(options):
    import numpy as np
    import onnxruntime

    if "crash" in options["struck"]:
        os.abort()
    if "hang" in options["struck"]:
        time.sleep(600)
    if "hog" in options["struck"]:
        np.empty(6 * 2**30, np.uint8)
    if "lack" in options["struck"]:
        raise NotImplementedError("it has no Cos")
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.log_severity_level = 4
    session = onnxruntime.InferenceSession(options["model"], settings)
    names = [port.name for port in session.get_outputs()]

    def run(inputs):
        results = session.run(names, {name: value.numpy() for name, value in inputs.items()})
        if "race" in options["struck"] and random.random() < 0.4:
            results[0] = results[0] + 1
        return {} if "drop" in options["struck"] else dict(zip(names, results, strict=True))

    return run
