import contextlib
import gc
import io
import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from hypothesis import strategies as st

from checkmodel.cli.main import main
from checkmodel.graph.native import _extension
from checkmodel.graph.walk import all_nodes
from checkmodel.suite.reading import suite_file
from checkmodel.suite.reading.expansion import expand
from checkmodel.tensors import pb_files
from checkmodel.tensors.protos import pb
from checkmodel.tensors.tensor import Tensor

ROOT = Path(__file__).resolve().parent.parent
EXAMPLE = ROOT / "examples" / "resnet.onnx"
COMMAND = [sys.executable, "-m", "checkmodel"]


def need(present, what):
    """In CI a missing tool is a failure."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


@dataclass
class Run:
    code: int
    out: str
    err: str
    json: dict | None

    @property
    def warnings(self):
        return {warning["code"] for warning in self.json["warnings"]}

    def refuses(self, *words):
        """Bad input: exit code 2, and one line that names the cause."""
        assert self.code == 2, self.out + self.err
        lines = [line for line in self.err.splitlines() if not line.startswith("[")]
        assert len(lines) == 1, self.err
        assert all(str(word) in lines[0] for word in words), lines[0]
        assert self.json is None or self.json["status"] == "error"


def _strict(constant):
    raise AssertionError(f"{constant} is not strict JSON")


def run(*arguments, command=COMMAND, **options):
    """Run the command, in a process of its own."""

    def start(words):
        done = subprocess.run([*command, *words], capture_output=True, text=True, timeout=600, **options)
        return done.returncode, done.stdout, done.stderr

    return _outcome(arguments, start)


def call(*arguments):
    """Run the command's `main` in this process, on warm workers."""

    def start(words):
        with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
            code = main(words)
        gc.unfreeze()  # the command does not expect its process to live on
        return code, out.getvalue(), err.getvalue()

    return _outcome(arguments, start)


def _outcome(arguments, start):
    """A check or a comparison also gets --json."""
    words, report = [str(word) for word in arguments], Path("result.json")
    wants_json = (
        words[0] not in ("suite", "hunt", "report", "backends", "cache", "--help", "--version")
        and "--json" not in words
    )
    report.unlink(missing_ok=True)
    code, out, err = start([*words, *["--json", str(report)] * wants_json])
    assert "Traceback" not in err, err
    data = json.loads(report.read_text(), parse_constant=_strict) if report.exists() else None
    assert "at a bug in checkmodel" not in out, out
    return Run(code, out, err, data)


def cases(folder="check-results"):
    return {case["name"]: case for case in json.loads(Path(folder, "results.json").read_text())["cases"]}


def parse(text, opset=17, weights=None, functions="", ir_version=8):
    """A model from ONNX's text form. Each node is named after its first output."""
    header = f'<ir_version: {ir_version}, opset_import: ["" : {opset}, "ai.onnx.ml" : 2, "local" : 1]>'
    parsed, message, data = _extension().parser.parse_model(f"{header}\nmain {text}\n{functions}")
    assert parsed, message
    model = pb.ModelProto.FromString(data)
    used = {node.domain for node in all_nodes(model)} | {""}
    kept = [entry for entry in model.opset_import if entry.domain in used]
    del model.opset_import[:]
    model.opset_import.extend(kept)
    for name, values in (weights or {}).items():
        model.graph.initializer.append(pb_files.to_proto(Tensor.from_numpy(values), name))
    for node in all_nodes(model):
        node.name = node.name or next(filter(None, node.output))
    return model


def save(model, path="model.onnx", **options):
    model = parse(model, **options) if isinstance(model, str) else model
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(model.SerializeToString())
    return Path(path)


def halved(model, **settings):
    """A float16 copy, as ONNX Runtime's converter makes it."""
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16

    copy = onnx.ModelProto.FromString(model.SerializeToString())
    return convert_float_to_float16(copy, **{"keep_io_types": True, **settings})


def save_data(folder, inputs, outputs, names=()):
    """Without `names`, the files are unnamed, as CheckONNXModel.py saves them."""
    names = iter(names)
    Path(folder).mkdir(parents=True, exist_ok=True)
    for role, arrays in (("input", inputs), ("output", outputs)):
        for position, array in enumerate(arrays):
            data = pb_files.to_proto(Tensor.from_numpy(array), next(names, "")).SerializeToString()
            Path(folder, f"{role}_{position}.pb").write_bytes(data)
    return Path(folder)


def saved(name, folder="check-ref"):
    return pb_files.read(Path(folder, f"{name}.pb"))[1].numpy()


def codes(result):
    return {notice.code for notice in result.warnings}


def script(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(f"#!/bin/sh\n{text}\n")
    Path(path).chmod(0o755)
    return Path(path).absolute()


def floats(*shape, seed=0, scale=1.0):
    return (np.random.RandomState(seed).standard_normal(shape) * scale).astype(np.float32)


def marked_processes(marker):
    """Live processes that have the marker in their environment."""
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            if marker.encode() in (entry / "environ").read_bytes():
                found.append(int(entry.name))
        except OSError:
            continue
    return found


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)


def blamed(result):
    return [(set(culprit.nodes), culprit.kind) for culprit in result.diagnosis.culprits]


def compiles(standin):
    return len((standin / "calls.log").read_text().splitlines())


def suite(text, *words, path="suite.yaml"):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(text)
    return call("suite", path, *words)


def expanded(data, arch="amd64"):
    Path("suite.yaml").write_bytes(data.encode() if isinstance(data, str) else data)
    return expand(suite_file.load(Path("suite.yaml")), Path(), arch, {}, Path).tasks


def outcomes(folder="check-results"):
    return {name: case["outcome"] for name, case in cases(folder).items()}


def damaged(data):
    edits = st.lists(st.tuples(st.integers(0, len(data) - 1), st.binary(max_size=2)), min_size=1, max_size=3)

    def apply(changes):
        result = bytearray(data)
        for position, new in changes:
            result[position : position + 1] = new
        return bytes(result)

    return edits.map(apply) | st.integers(0, len(data)).map(lambda size: data[:size])


def soup(*words):
    return st.lists(st.sampled_from(words) | st.text(max_size=2), max_size=8).map("".join)


ADD = "(float[2,3] x) => (float[2,3] y) <float one = {1}> { y = Add(x, one) }"
FAR = ADD.replace("{1}", "{50}")
ENDLESS = """(float[2] x) => (float[2] y) <int64 trips = {100000000000}, bool yes = {1}> {
    y = Loop(trips, yes, x) <body = step (int64 i, bool go, float[2] v) => (bool more, float[2] w) {
        more = Identity(go)
        w = Sin(v)
    }>
}"""
