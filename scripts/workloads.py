"""The work that scripts/benchmark times. Each workload writes its files into the current folder."""

from __future__ import annotations

import itertools
import math
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from get_models import get
from onnx import helper, numpy_helper

Commands = list[list[object]]
CHECK = ["checkmodel", "--backend", "ort", "-m"]
ONE_SET = ["--trials", 1]
TOKENS = ["--input-shapes", *(f"{name}:[1,16]" for name in ("input_ids", "attention_mask", "token_type_ids"))]
SAVED_INPUTS = (["--save-inputs", "i.json"], ["--load-inputs", "i.json"])


class Missing(Exception):
    """A peer is not installed."""


def forget() -> None:
    for folder in ("cache", "check-ref", "check-repro"):
        shutil.rmtree(folder, ignore_errors=True)


@dataclass(frozen=True)
class Work:
    title: str
    against: str
    ours: Commands
    peer: Commands
    target: float
    items: int = 1  # our time is divided by this
    exit_code: int = 0
    peer_exit_code: int = 0
    most_bytes: float = math.inf
    most_memory: float = math.inf  # times the peer's
    prepare: Callable[[], object] = forget


def polygraphy(model: Path, inputs: Sequence[Sequence[str]] = SAVED_INPUTS) -> Commands:
    """`inputs` say where each of its two commands gets them."""
    if not shutil.which("polygraphy"):
        raise Missing("pip install polygraphy")
    # Polygraphy imports PyTorch wherever that is installed, which would cost it seconds that its work does not need.
    Path("peer").mkdir(exist_ok=True)
    Path("peer/sitecustomize.py").write_text("import sys\nsys.modules['torch'] = None\n")
    start = [
        *("env", "PYTHONPATH=peer", "polygraphy"),
        "run",
        model,
        "--onnxrt",
        *(TOKENS if "minilm" in model.name else ()),
        "--graph-optimization-level",
    ]
    return [
        [*start, "ORT_DISABLE_ALL", *inputs[0], "--save-outputs", "r.json"],
        [
            *start,
            "ORT_ENABLE_ALL",
            *inputs[1],
            "--load-outputs",
            "r.json",
            "--rtol",
            0.05,
            "--atol",
            0.01,
        ],
    ]


def chain(path: str, operators: Sequence[str], shape: Sequence[int], seed: int = 0) -> Path:
    """One node after another. Those with two operands get a weight each."""
    random, nodes, weights = np.random.RandomState(seed), [], []
    for index, operator in enumerate(operators):
        if dims := {"MatMul": [shape[-1]] * 2, "Add": [shape[-1]]}.get(operator):
            weights.append(numpy_helper.from_array(np.float32(random.normal(0, shape[-1] ** -0.5, dims)), f"w{index}"))
        nodes.append(
            helper.make_node(operator, [f"v{index}", *[f"w{index}"] * bool(dims)], [f"v{index + 1}"], f"n{index}")
        )
    x, y = (helper.make_tensor_value_info(f"v{index}", onnx.TensorProto.FLOAT, shape) for index in (0, len(nodes)))
    graph = helper.make_graph(nodes, "chain", [x], [y], weights)
    Path(path).parent.mkdir(exist_ok=True)
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path)
    return Path(path)


def small_suite(size: int) -> Commands:
    for number in range(size):
        chain(f"suite{size}/m{number}.onnx", ["MatMul", "Add", "Tanh"] * 10, [8, 8], number)
    Path(f"suite{size}.yaml").write_text(f"defaults: {{backend: ort}}\ncases: [suite{size}/*.onnx]\n")
    return [["checkmodel", "suite", f"suite{size}.yaml"]]


def checks(models: Path) -> Iterator[Work]:
    for name, title in (("resnet18", "ResNet-18"), ("resnet50", "ResNet-50"), ("minilm", "MiniLM")):
        model = get(name, models)
        yield Work(f"{title}, uncached", "Polygraphy's one set", [[*CHECK, model]], polygraphy(model), 1, most_memory=2)
        yield Work(
            "The same, `--trials 1`", "Polygraphy's one set", [[*CHECK, model, *ONE_SET]], polygraphy(model), 0.6
        )
    wide = chain("wide.onnx", ["Tanh"], [5000, 1000])
    yield Work("5 million outputs, `--trials 1`", "Polygraphy", [[*CHECK, wide, *ONE_SET]], polygraphy(wide), 0.4)


def thorough(models: Path) -> Iterator[Work]:
    for name, title in (("resnet18", "ResNet-18"), ("resnet50", "ResNet-50"), ("minilm", "MiniLM")):
        model = get(name, models)
        ours = [[*CHECK, model, "--thorough"]]
        yield Work(f"{title}, `--thorough`", "Polygraphy's one set", ours, polygraphy(model), 5)


def samples(folder: str, number: int, name: str, shape: Sequence[int]) -> str:
    Path(folder).mkdir()
    random = np.random.default_rng(0)
    for index in range(number):
        np.savez(f"{folder}/{index}.npz", **{name: random.standard_normal(shape, np.float32)})
    return folder


def data_set(models: Path) -> Iterator[Work]:
    """Polygraphy's second command takes the inputs that the first saved, as in a plain check, or reads them again."""
    model, folder = get("resnet18", models), samples("images", 100, "image", [1, 3, 224, 224])
    Path("loader.py").write_text(
        "import glob, numpy\n"
        f"def load_data(): return (dict(numpy.load(path)) for path in sorted(glob.glob('{folder}/*.npz')))\n"
    )
    ours, loader = [[*CHECK, model, "--inputs", folder]], ["--data-loader-script", "loader.py"]
    saving = polygraphy(model, ([*loader, *SAVED_INPUTS[0]], SAVED_INPUTS[1]))
    yield Work("ResNet-18, 100 samples", "Polygraphy", ours, saving, 0.6)
    yield Work("The same", "Polygraphy, with a data loader twice", ours, polygraphy(model, (loader, loader)), 0.6)


def suite(_: Path) -> Iterator[Work]:
    ours = small_suite(200)
    yield Work("A model in a suite of 200", "Polygraphy", ours, polygraphy(Path("suite200/m0.onnx")), 0.03, items=200)


def session(_: Path) -> Iterator[Work]:
    """Each check has a seed of its own, so that neither way finds its outputs in the cache."""
    model = Path(__file__).resolve().parent.parent / "examples/resnet.onnx"
    start = "import sys, checkmodel\nmodel = sys.argv[1]\n"
    ours = "with checkmodel.Session(model, backend='ort', trials=1) as s:\n"
    ours += "    assert all(s.check(seed=n).passed for n in range(500))"
    peer = "assert all(checkmodel.check(model, backend='ort', seed=1000 + n, trials=1).passed for n in range(20))"
    commands = ([[sys.executable, "-c", start + code, model]] for code in (ours, peer))
    yield Work("20 checks of the example in a `Session`", "`check`", *commands, 0.1, items=25)


def compare(_: Path) -> Iterator[Work]:
    values = np.random.default_rng(0).standard_normal(2**28, np.float32)
    np.save("a.npy", values)
    np.save("b.npy", np.multiply(values, np.float32(1.0001), out=values))
    del values
    code = "import numpy as np; assert np.allclose(np.load('b.npy'), np.load('a.npy'), 0.05, 0.01)"
    ours = [["checkmodel", "compare", "a.npy", "b.npy", "--rtol", "0.05", "--atol", "0.01"]]
    yield Work(
        "`compare`, two 1 GB tensors",
        "`np.load`, `np.allclose`",
        ours,
        [[sys.executable, "-c", code]],
        1,
        most_bytes=400e6,
    )


def start_up(_: Path) -> Iterator[Work]:
    for option in ("--help", "--version"):
        yield Work(
            f"`{option}`", "`import numpy`", [["checkmodel", option]], [[sys.executable, "-c", "import numpy"]], 1
        )


def planted(model: Path, operators: dict[str, str]) -> Path:
    """A copy in which these nodes have other operators."""
    faulty = onnx.load(model)
    for node in faulty.graph.node:
        node.op_type = operators.get(node.name, node.op_type)
    onnx.save(faulty, "faulty.onnx")
    return Path("faulty.onnx")


def diagnosis(models: Path) -> Iterator[Work]:
    sys.path.insert(0, str(Path(__file__).absolute().parent.parent / "tests"))
    from bugs import model_with

    onnx.save(model_with("layer-norm"), bug := Path("bug.onnx"))
    sound = chain("sound.onnx", ["MatMul", "Add", "Tanh"] * 5, [8, 8])
    yield Work(
        "Diagnosing an optimiser bug",
        "Polygraphy's one set",
        [[*CHECK, bug, "--diagnose"]],
        polygraphy(sound),
        4,
        exit_code=1,
    )
    plants = {
        ("resnet18", "2 faults in ResNet-18"): {"layer2.0.relu1": "Abs", "layer4.1.add": "Sub"},
        ("minilm", "1 fault in MiniLM"): {"/encoder/layer.4/output/Add": "Sub"},
    }
    for (name, title), faults in plants.items():
        model = get(name, models)
        ours = [[*CHECK, model, "--test-model", planted(model, faults), "--diagnose"]]
        yield Work(f"Diagnosing {title}", "Polygraphy's one set", ours, polygraphy(model), 12, exit_code=1)
    model = get("resnet18", models)
    ours = [[*CHECK, model, "-a", "--maccel=NNPA", "--rtol", 1e-3, "--atol", 0.05, "--diagnose"]]
    title = "Finding ResNet-18's nodes to keep off the simulated NNPA"
    yield Work(title, "Polygraphy's one set", ours, polygraphy(model), 12, exit_code=1)


def onnx_mlir_diagnosis(models: Path) -> Iterator[Work]:
    """FAULTY_ONNX_MLIR may name a second install, which gets ResNet-18 wrong."""
    if "ONNX_MLIR_HOME" not in os.environ:
        raise Missing("set ONNX_MLIR_HOME")
    model = get("resnet18", models)
    faulty = planted(model, {"layer3.0.relu1": "Abs"})
    faults = {"a wrong node": ["--test-model", faulty]}
    if compiler := os.environ.get("FAULTY_ONNX_MLIR"):
        faults["a compiler's fault"] = ["--test-compiler", compiler]
    for title, words in faults.items():
        check = ["checkmodel", "--backend", "onnx-mlir", "-m", model, *words]
        ours, peer = [[*check, "--diagnose"]], [[*check, "--cache-dir", "cache/peer"]]  # both start cold
        yield Work(f"Diagnosing {title} in ResNet-18", "its check", ours, peer, 3, exit_code=1, peer_exit_code=1)


def onnx_mlir(models: Path) -> Iterator[Work]:
    home = Path(os.environ.get("ONNX_MLIR_HOME", ""))
    if not (script := home / "../../utils/CheckONNXModel.py").is_file():
        raise Missing("set ONNX_MLIR_HOME to a build inside onnx-mlir's source tree")
    model, python = get("resnet18", models), Path(os.environ.get("PEER_PYTHON", sys.executable))
    ours = ["checkmodel", "--backend", "onnx-mlir", "-m", model]
    path = os.pathsep.join([str(python.parent), str(home / "bin"), os.environ["PATH"]])
    peer = [["env", f"PATH={path}", python, script, "-m", model, "--shape-info", "0:1x3x224x224", "-s", "peer-ref"]]
    yield Work("ResNet-18 on onnx-mlir, cold", "CheckONNXModel.py", [ours], peer, 2.5)
    # A flag that changes no code, with a new value each time, so that the test side must compile.
    changed, numbers = [*ours, "-t", ""], itertools.count(1)

    def change() -> None:
        changed[-1] = f"-O3 --tag=run{next(numbers)}"

    yield Work("The same, new test flags", "CheckONNXModel.py", [changed], peer, 0.3, prepare=change)
    yield Work("The same, repeated", "CheckONNXModel.py", [ours], peer, 0.06, prepare=lambda: None)


def memory(models: Path) -> Iterator[Work]:
    if "ONNX_MLIR_HOME" not in os.environ:
        raise Missing("set ONNX_MLIR_HOME")
    check = ["checkmodel", "--backend", "onnx-mlir", "-m", get("resnet18", models)]
    ours, peer = [[*check, "--check-memory"]], [[*check, "--cache-dir", "cache/peer"]]
    yield Work("ResNet-18 with `--check-memory`, cold", "the check without", ours, peer, 2.5)
    yield Work("The same, repeated", "the check without", ours, peer, 2.5, prepare=lambda: None)


def emulation(models: Path) -> Iterator[Work]:
    """Both builds are cached and the reference is stored, so what is timed is a check that only loads and runs."""
    if "ONNX_MLIR_HOME" not in os.environ:
        raise Missing("set ONNX_MLIR_HOME to an onnx-mlir with NNPA")
    model = get("resnet18", models)
    stored = ["checkmodel", "--backend", "onnx-mlir", "-m", model, "--skip-ref", "-t"]
    ours, native = [*stored, "-O0 --maccel=NNPA"], [*stored, "-O0"]
    for command in ([*CHECK, model, *ONE_SET], ours, native):
        subprocess.run(list(map(str, command)), check=True, capture_output=True)
    yield Work("ResNet-18 on the emulated NNPA", "its native `-O0` run", [ours], [native], 0.25, prepare=lambda: None)


def steps(_: Path) -> Iterator[Work]:
    if "SMOLLM2" not in os.environ:
        raise Missing("set SMOLLM2 to the model.onnx of an export, as in docs/decoders.md")
    model, loop = os.environ["SMOLLM2"], Path(__file__).resolve().with_name("bare_steps.py")
    starts = ("The capital of France is", "Once upon a time", "To sort a list in Python,", "Water boils because")
    for number, title in ((4, "32 steps of SmolLM2, four prompts"), (1, "The same, one prompt")):
        (prompts := Path(f"prompts{number}.txt")).write_text("\n".join(starts[:number]))
        ours = [[*CHECK, model, "--steps", 32, "--prompts", prompts]]
        yield Work(title, "A bare loop", ours, [[sys.executable, loop, model, model, prompts, 32]], 1.3)


def many_steps(_: Path) -> Iterator[Work]:
    sys.path.insert(0, str(Path(__file__).absolute().parent.parent / "tests"))
    import decoders

    models = {"an LSTM": decoders.lstm("lstm.onnx"), "a small decoder": decoders.decoder(positions=4096)}
    for title, model in models.items():
        many, few = ([[*CHECK, model, "--steps", number]] for number in (4000, 400))
        yield Work(f"4,000 steps of {title}", "a tenth of them", many, few, 10.5)


def remote(models: Path) -> Iterator[Work]:
    """The other machine is an sshd on loopback, so both ends share these cores. Its Python has no onnx."""
    sys.path.insert(0, str(Path(__file__).absolute().parent.parent / "tests"))
    import far_host

    if not far_host.SSHD:
        raise Missing("apt-get install openssh-server")
    model, home = get("resnet18", models), os.environ.get("ONNX_MLIR_HOME")
    far = far_host.FarHost("far", far_host.bare_python(Path("python").absolute(), "onnxruntime"))
    shared = f"{far.ssh} -o ControlMaster=auto -o ControlPersist=10 -o ControlPath={Path('master').absolute()}"
    ways = [("ONNX Runtime", far.ssh, [*CHECK, model]), ("ONNX Runtime, with a ControlMaster", shared, [*CHECK, model])]
    ways += [("onnx-mlir", far.ssh, ["checkmodel", "--test-compiler", home, "-m", model])] * bool(home)
    try:
        for title, ssh, here in ways:
            there = ["env", f"CHECKMODEL_SSH={ssh}", *here, "--test-host", "far"]
            yield Work(
                f"ResNet-18 over ssh, warm, on {title}", "a local check", [there], [here], 1.3, prepare=lambda: None
            )
    finally:
        far.stop()


def scale(_: Path) -> Iterator[Work]:
    """Ten times the work, against checkmodel itself."""
    tenth = "a tenth of it"
    yield Work("A suite of 2,000", tenth, small_suite(2000), small_suite(200), 10.5)
    flat = ["--allow", "vacuous"]  # so long a chain forgets its input
    for title, extra in (("", ["-t", "-O1"]), (", simulated", ["-a", "--maccel=NNPA"])):
        long, short = (
            [[*CHECK, chain(f"long{n}.onnx", ["Sin", "Cos"] * (n // 2 - 1) + ["Tanh"] * 2, [8]), *extra, *flat]]
            for n in (50_000, 5_000)
        )
        yield Work(f"50,000 nodes{title}", tenth, long, short, 10.5)
    model = chain("scores.onnx", ["MatMul", "Add", "Tanh"] * 10, [64, 256])
    many, few = (
        [[*CHECK, model, "--inputs", samples(f"data{n}", n, "v0", [64, 256]), "--require", "top1>=0.9"]]
        for n in (10_000, 1_000)
    )
    yield Work("A data set of 10,000", tenth, many, few, 10.5)
    heavy, light = ([[*CHECK, chain(f"heavy{n}.onnx", ["MatMul"] * n, [1, 2048])]] for n in (60, 6))
    yield Work("1 GB of weights", tenth, heavy, light, 10.5)


WORKLOADS = {
    "checks": checks,
    "thorough": thorough,
    "data-set": data_set,
    "suite": suite,
    "session": session,
    "compare": compare,
    "start-up": start_up,
    "diagnosis": diagnosis,
    "onnx-mlir": onnx_mlir,
    "onnx-mlir-diagnosis": onnx_mlir_diagnosis,
    "memory": memory,
    "emulation": emulation,
    "steps": steps,
    "many-steps": many_steps,
    "remote": remote,
    "scale": scale,
}
