"""The onnx-mlir driver against a real compiler. These run whenever ONNX_MLIR_HOME is set."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from bugs import BUGS as ORT_BUGS
from helpers import ADD, EXAMPLE, ROOT, blamed, cases, codes, floats, parse, run, save

from checkmodel import check
from checkmodel.backends import choice, registry
from checkmodel.backends.onnx_mlir import install, switches
from checkmodel.graph import model as model_file
from checkmodel.nnpa.config import FLAG, ON_THE_CPU, with_rules_in_front
from checkmodel.system import host
from checkmodel.values.memory import MemoryFault

pytestmark = [pytest.mark.usefixtures("real_onnx_mlir"), pytest.mark.timeout(1800), pytest.mark.full]


HEAVY = ("Conv", "MatMul", "Gemm", "Softmax", "Pool", "pool", "conv", "logits")


@pytest.mark.parametrize("reference", ["onnx-mlir", "ort"])
def test_trained_resnet(trained, reference):
    result = check(trained("resnet18"), ref_backend=reference, trials=1 if reference == "onnx-mlir" else None)
    assert result.passed and result.test.backend == "onnx-mlir"


def test_strings_booleans_dynamic_shapes_and_a_name_with_spaces():
    text = (
        "(string[n] s, bool[2,2] b, float[m,3] x) => (string[n] t, bool[2,2] c, bool[m,3] p) { "
        "t = Identity(s) c = Not(b) p = Less(x, w) }"
    )
    model = save(text, "a folder/My Model.onnx", weights={"w": floats(3)})
    assert check(
        model, ref_backend="ort", inputs=[np.array(["é", "", "a b"]), np.eye(2, dtype=bool), floats(5, 3)]
    ).passed


def test_constants_stored_to_a_file_also_from_the_cache():
    model = save("(float[4,600] x) => (float[4,600] y) { y = Add(x, w) }", weights={"w": floats(600)})
    flags = "--store-constants-to-file --constants-to-file-total-threshold=0.000001"
    assert [check(model, test=flags, ref_backend="ort", rtol=0, atol=0).passed for _ in range(2)] == [True, True]
    assert list(Path("cache").rglob("model.constants.bin"))


def test_an_mlir_model():
    Path("add.mlir").write_text(
        """func.func @main_graph(%arg0: tensor<?x3xf32>, %arg1: tensor<?x3xf32>) -> tensor<?x3xf32> {
          %0 = "onnx.Add"(%arg0, %arg1) : (tensor<?x3xf32>, tensor<?x3xf32>) -> tensor<?x3xf32>
          return %0 : tensor<?x3xf32>
        }
        "onnx.EntryPoint"() {func = @main_graph} : () -> ()"""
    )
    x = floats(4, 3)
    assert check("add.mlir").passed and check("add.mlir", inputs=[x, x], golden=[x + x], rtol=0, atol=0).passed


def test_argmax_with_ties_is_wrong_at_every_level_and_the_diagnosis_says_where():
    model = parse(
        "(float[3,4] x) => (int64[3,1] y) { a = Abs(x) r = Floor(a) y = ArgMax <axis = 1, select_last_index = 1> (r) }"
    )
    assert check(model).status == "reference-failed"
    result = check(model, ref_backend="ort", diagnose=True)
    assert result.status == "mismatch"
    assert [(culprit.nodes, culprit.kind) for culprit in result.diagnosis.culprits] == [(["y"], "wrong-code")]
    swapped = check(model, test_backend="ort", diagnose=True).diagnosis.culprits
    assert [(culprit.nodes, culprit.kind) for culprit in swapped] == [(["y"], "reference-wrong")]


def test_no_library_unknown_flags_and_hidden_flags(monkeypatch):
    assert run("-m", save(ADD), "-t=--EmitObj").code == 3
    run("-m", "model.onnx", "-t=--fastest").refuses("--fastest")
    assert run("-m", "model.onnx").code == 0
    monkeypatch.setenv("ONNX_MLIR_FLAGS", "--EmitObj")
    assert run("-m", "model.onnx").code == 5


def placement(model, backend, flags):
    result = check(model, extra=f"--maccel=NNPA {flags}", ref_backend="ort", test_backend=backend)
    assert not result.failure
    return {name for name in result.test.accelerator.nodes_on if any(word in name.split("/")[-1] for word in HEAVY)}


@pytest.mark.parametrize("flags", ["--march=z16", "--march=z17 --shapeInformation=0:1x16,1:1x16,2:1x16"])
def test_the_simulation_places_what_the_compiler_places(trained, flags):
    real = placement(trained("minilm"), "onnx-mlir", flags)
    assert len(real) == 54 and real == placement(trained("minilm"), "ort", flags)


def test_the_compiler_obeys_a_cpu_set_as_the_simulation_does():
    kept = [("Conv", "conv1"), ("Conv", "layer2.0.conv2"), ("ReduceMeanV13", "pool"), ("Gemm", "logits")]
    Path("nnpa.json").write_text(with_rules_in_front({}, kept, [], ON_THE_CPU, FLAG))
    assert len(json.loads(Path("nnpa.json").read_text())["nnpa_ops_config"]) == 4
    real, simulated = (placement(EXAMPLE, backend, "--config-file=nnpa.json") for backend in ("onnx-mlir", "ort"))
    assert real == simulated == {"layer1.0.conv1", "layer1.0.conv2", "layer2.0.conv1"}


def test_an_idle_accelerator_is_inconclusive():
    model = save("(float[2,3] x) => (float[2,3] y) { y = Sin(x) }")
    assert run("-m", model, "-a=--maccel=NNPA", "--backend", "onnx-mlir").code == 4


def test_a_transposed_convolution_is_found_on_nnpa():
    text = "(float[1,2,5,5] x) => (float[1,3,7,7] y) { t = ConvTranspose(x, w) y = Sin(t) }"
    result = check(parse(text, weights={"w": floats(2, 3, 3, 3)}), extra="--maccel=NNPA", backend="onnx-mlir")
    assert result.test.accelerator.nodes_on == ["t"]


@pytest.mark.parametrize("flags", ["-O3", "-O3 --mcpu=pwr9 --mtriple=ppc64le", "-O3 --march=x86-64", "-O3 --mcpu=z14"])
def test_no_simd_is_said_just_when_the_compiler_has_no_instruction_set(flags):
    command = [Path(os.environ["ONNX_MLIR_HOME"], "bin/onnx-mlir"), EXAMPLE, *flags.split(), "--EmitMLIR", "-o", "out"]
    report = subprocess.run([*command, "--opt-report=Simd"], capture_output=True, text=True, check=True).stdout
    assert ("no-simd" in codes(check(EXAMPLE, test=flags))) == ("unspecified simd ISA" in report)


def test_this_machines_config_is_green_and_then_comes_from_the_cache():
    assert [run("suite", ROOT / f"configs/{host.arch()}.yaml").code for _ in range(2)] == [0, 0]
    assert all(case["test"]["cached"] for case in cases().values())


def test_a_missing_operator_is_unsupported_and_a_broken_lowering_is_not():
    missing = parse("(float[2,2] x) => (float y) { y = Det(x) }")
    broken = parse("(int32[2] x) => (int32[2] y) { y = Pow(x, x) }")
    assert [check(model, ref_backend="ort").failure.unsupported for model in (missing, broken)] == [True, False]


def test_minilm_has_the_layer_norm_bug_and_reads_past_its_mask(trained):
    sides = {"ref_backend": "ort", "test_backend": "onnx-mlir", "trials": 2}
    assert check(trained("minilm"), test="-O3 --march=x86-64", thorough=True, **sides).failure.symptom == "memory"
    assert check(trained("minilm"), test="-O3 --march=x86-64", **sides).status == "mismatch"
    assert check(trained("minilm"), test="-O3 --march=x86-64 --disable-recompose", **sides).passed


def test_without_onnx_runtime_the_compiler_measures_the_tolerance(monkeypatch):
    monkeypatch.setattr(choice, "QUICK_EVALUATOR", choice.Choice("absent"))  # as on s390x and ppc64le
    result = check(EXAMPLE, backend="onnx-mlir", test="-O3 --march=x86-64", atol="auto", trials=2)
    assert result.passed and "measured on onnx-mlir -O0" in result.tolerance and result.outputs[0].atol < 1e-4


ON_NNPA = {"ref_backend": "ort", "test_backend": "onnx-mlir", "test": "-O0 --maccel=NNPA"}
WIDE = {"lower_bound": "float32:-1", "upper_bound": "float32:1"}
BUGS = ROOT / "configs/nnpa/bugs"


@pytest.mark.parametrize("name", ["resnet18", "minilm"])
def test_trained_models_on_nnpa_err_as_much_as_in_the_simulation(trained, name):
    sides = [{"ref_backend": "ort", "test_backend": backend} for backend in ("onnx-mlir", "ort")]
    real, simulated = (check(trained(name), test="-O0 --maccel=NNPA", trials=1, **own) for own in sides)
    assert real.passed and real.test.backend == "onnx-mlir" and real.test.arch == "s390x"
    assert 0.5 < real.outputs[0].max_abs / simulated.outputs[0].max_abs < 2


@pytest.mark.parametrize("flags", ["-O3 --march=z14", "-O3 --mcpu=pwr9"])
def test_code_for_other_architectures_agrees_with_onnx_runtime(trained, flags, cross_tools):
    assert check(trained("resnet18"), ref_backend="ort", test=flags, trials=1).passed
    text = """(float16[n,600] x, float[4,9] k) => (float16[n,600] y, float[4,3] top, int64[4,3] at, int16[900] c)
        <int64[1] three = {3}> { y = Mul(x, w) top, at = TopK(k, three) c = Identity(d) }"""
    model = parse(text, weights={"w": floats(600).astype(np.float16), "d": np.arange(900, dtype=np.int16)})
    result = check(model, ref_backend="ort", test=flags, shape_info="n:3", rtol=0, atol=0, trials=1)
    assert result.passed


@pytest.mark.parametrize(("name", "status"), [("tied-top-k", "reference-failed"), ("float16-product", "inconclusive")])
def test_a_fault_of_every_level_does_not_pass(name, status):
    model = ROOT / f"examples/cpu-bugs/{name}.onnxtext"
    assert check(model, backend="onnx-mlir").status == status
    assert check(model, ref_backend="ort", test_backend="onnx-mlir").status == "mismatch"


@pytest.mark.parametrize("name", ["nnpa", "architectures"])
def test_the_suites_for_emulation_are_green(name):
    assert run("suite", ROOT / f"configs/{name}.yaml").code == 0


@pytest.mark.parametrize(
    ("name", "operators"),
    [("stacked-lstm", ["LSTM", "Transpose"]), ("reverse-gru", ["GRU"]), ("flattened", ["Tanh", "Reshape", "Sigmoid"])],
)
def test_the_compilers_faults_on_nnpa_are_wrong_code(name, operators):
    (culprit,) = check(BUGS / f"{name}.onnxtext", reproducer="repro", **ON_NNPA, **WIDE).diagnosis.culprits
    assert (culprit.kind, culprit.operators, culprit.flags) == ("wrong-code", operators, ["--maccel=NNPA"])
    assert culprit.reproducer


def test_the_compiler_reads_the_cpu_set_that_the_search_writes():
    options = {**ON_NNPA, "rtol": 0, "atol": 0.004}
    result = check(EXAMPLE, reproducer="repro", **options)
    assert blamed(result)[0][1] == "precision-loss" and result.diagnosis.keep_on_cpu
    cured = check(EXAMPLE, **options | {"test": f"{ON_NNPA['test']} {result.diagnosis.workaround}"})
    assert cured.passed and set(result.diagnosis.keep_on_cpu) <= set(cured.test.accelerator.nodes_off)


@pytest.mark.parametrize(
    ("shape", "nodes"),
    [
        ("1,3,8,8", "a = Conv <pads = [1,1,1,1]> (x, kernel) y = BatchNormalization(a, c, c, c, c)"),
        ("1,3,8,8", "a = ConvTranspose <pads = [1,1,1,1]> (x, kernel) y = Identity(a)"),
        ("1,3,8,8", "a = BatchNormalization(x, c, c, c, c) y = Identity(a)"),
        ("1,3,8,8", "a = MatMul(x, square) y = Identity(a)"),
        ("1,3,8,8", "a = Softmax(x) y = Identity(a)"),
        ("3,8", "a = MatMul(x, square) y = Add(a, row)"),
        ("3,8", "a = Pow(x, three) y = Identity(a)"),
        ("3,8", "a = Sum(x, x, x) y = Identity(a)"),
        ("3,8", "a = Sub(x, row) y = Identity(a)"),
    ],
)
def test_a_node_that_is_kept_on_the_cpu_stays_there_however_the_compiler_rewrites_it(shape, nodes):
    sizes = {"kernel": (3, 3, 3, 3), "c": (3,), "square": (8, 8), "row": (8,)}
    weights = {name: abs(floats(*size)) for name, size in sizes.items()} | {"three": np.float32(3)}
    path = save(
        f"(float[{shape}] x) => (float[{shape}] y, float[{shape}] z) {{ {nodes} z = Tanh(x) }}", weights=weights
    )
    model, flags = model_file.load(path, Path()), ("--maccel=NNPA", "--march=z17")
    device = registry.create(registry.find("onnx-mlir"), flags, None, model).describe_device()
    kept = [node for node in model.proto.graph.node if node.name == "a"]
    added = device.keep_off(kept, model, lambda name, text: Path(name).write_text(text) and Path(name))
    result = check(path, ref_backend="ort", test=[*flags, *added], rtol={"y": 1e-5}, atol={"y": 1e-5})
    assert result.passed and result.test.accelerator.nodes_on == ["z"]


def test_vector_code_may_read_a_little_past_the_last_constant():
    text = "(float[3,31,33] x) => (float[3,31,33] y) { a = Mul(x, v) y = Add(a, w) }"
    assert check(parse(text, weights={"v": floats(3, 31, 33), "w": floats(3, 31, 33, seed=1)}), **ON_NNPA).passed


Z17 = "-O3 --maccel=NNPA --march=z17"
DYNAMIC = f"{Z17} --nnpa-quant-dynamic"


@pytest.mark.parametrize("shape", ["16", "2,16", "2,3,16"])
@pytest.mark.parametrize("mode", ["", "=symActivation"])
def test_dynamic_quantisation_is_counted_by_node_and_the_config_keeps_a_product_out_of_it(shape, mode):
    text = f"""(float[{shape},64] x) => (float[{shape},32] y, float[{shape},32] z) {{
        coarse = MatMul(x, w) y = Add(coarse, b) z = MatMul(x, v) }}"""
    weights = {"v": floats(64, 32, seed=1) / 8, "w": floats(64, 32, seed=2) / 8, "b": floats(32)}
    weights["w"][0, 0] = 8
    options = {"ref_backend": "ort", "inputs": [floats(*map(int, shape.split(",")), 64)]}
    sound = check(save(text, weights=weights), test=DYNAMIC + mode, **options)
    assert sound.passed and sound.test.accelerator.share == "3 of 3 nodes, 2 in 8 bits"
    options |= {"rtol": 0, "atol": 0.1}
    diagnosis = check("model.onnx", test=DYNAMIC + mode, reproducer="repro", **options).diagnosis
    cured = check("model.onnx", test=f"{DYNAMIC}{mode} {diagnosis.workaround}", **options)
    # At rank 4, the compiler rewrites the product and forgets its rule, so only the CPU helps.
    kept = ([], ["coarse"]) if shape == "2,3,16" else (["coarse"], [])
    assert (diagnosis.keep_in_float, diagnosis.keep_on_cpu) == kept
    assert cured.passed and cured.test.accelerator.quantised == ["z"]


def with_rules(*rules):
    entries = [{"match": {"node_type": "onnx.*", "onnx_node_name": name}, "rewrite": own} for name, own in rules]
    Path("rules.json").write_text(json.dumps({"nnpa_ops_config": [{"pattern": entry} for entry in entries]}))
    return {"ref_backend": "ort", "test": f"{DYNAMIC} --config-file=rules.json", "inputs": [floats(16, 64)]}


TWO_WEIGHTS = {"v": floats(64, 32, seed=1) / 8, "w": floats(64, 32, seed=2) / 8}


@pytest.mark.parametrize(
    ("rules", "share"),
    [
        ([("onnx.MatMul_1", {"quantize": False})], "2 of 2 nodes, 1 in 8 bits"),
        ([("onnx.MatMul_1", {"device": "cpu"})], "1 of 2 nodes, 1 in 8 bits"),
        ([("onnx.MatMul_0", {"quantize": True}), (".*", {"quantize": False})], "2 of 2 nodes, 1 in 8 bits"),
    ],
)
def test_rules_may_go_by_the_names_that_the_compiler_gives_unnamed_nodes(rules, share):
    text = "(float[16,64] x) => (float[16,32] y, float[16,32] z) { y = MatMul(x, w) z = MatMul(x, v) }"
    model = parse(text, weights=TWO_WEIGHTS)
    for node in model.graph.node:
        node.ClearField("name")
    result = check(model, **with_rules(*rules))
    assert result.passed and result.test.accelerator.share == share
    assert result.outputs[1].atol < result.outputs[0].atol / 5


def test_a_product_that_is_fused_past_its_rule_is_blamed_alone():
    text = "(float[16,64] x) => (float[16,32] y, float[16,32] z) { p = MatMul(x, w) y = Add(p, b) z = MatMul(x, v) }"
    model = save(text, weights=TWO_WEIGHTS | {"b": floats(32)})
    result = check(model, diagnose=True, **with_rules(("p", {"quantize": False})))
    assert result.status == "mismatch" and result.diagnosis.keep_in_float == ["p"]


@pytest.mark.parametrize(("seed", "spread", "offset", "least"), [(0, 100, 0, -9), (7, 3, 0.01, -4.1)])
def test_a_dynamically_quantised_layer_passes_although_values_lie_on_a_tie(seed, spread, offset, least):
    text = """(float[512,64] x) => (float[512,32] y) <int8 zero = {0}, float scale = {0.003}> {
        q, s, z = DynamicQuantizeLinear(x) p = MatMulInteger(q, w, z, zero) c = Cast <to = 1> (p)
        both = Mul(s, scale) y = Mul(c, both) }"""
    weights = {"w": np.random.RandomState(0).randint(-63, 64, (64, 32)).astype(np.int8)}
    x = floats(512, 64, seed=seed) / spread + offset
    x[::7, 5], x[::11, 9] = 9, least
    result = check(parse(text, weights=weights), ref_backend="ort", test=Z17, inputs=[x])
    assert result.passed and result.test.accelerator.quantised == ["p"]


def test_a_value_out_of_range_ends_an_lstm_for_every_sample_and_is_named():
    text = """(float[3,2,4] x) => (float[3,1,2,5] y) { e = Exp(x) y = LSTM <hidden_size = 5> (e, w, r, b) }"""
    model = parse(text, weights={"w": floats(1, 20, 4), "r": floats(1, 20, 5), "b": floats(1, 40)})
    x = floats(3, 2, 4)
    x[2, 1, 0] = 30
    result = check(model, ref_backend="ort", test=ON_NNPA["test"], inputs=[x])
    assert result.outputs[0].mismatched == 30 and "result of the node e" in str(result)
    assert "ends the layer early" in str(result)


def test_the_pass_that_replaces_a_layer_norms_epsilon():
    body = ORT_BUGS["layer-norm"].body.replace(", keepdims = 0", "")
    weights = ORT_BUGS["layer-norm"].weights | {"epsilon": np.float32(1e-2)}
    model = parse(f"(float[4,8] x) => (float[4,8] y) {{ a = Sin(x) {body} y = Cos(b) }}", weights=weights)
    diagnosis = check(model, ref_backend="ort", reproducer="repro").diagnosis
    (culprit,) = diagnosis.culprits
    assert (culprit.kind, culprit.passes) == ("wrong-code", ["onnx-hybrid-transform", "recompose-onnx"])
    assert diagnosis.workaround == "--disable-recompose" and set(culprit.nodes) <= ORT_BUGS["layer-norm"].nodes
    assert ["LayerNormalization" in Path(f"repro/1/{name}.mlir").read_text() for name in ("before", "after")] == [
        False,
        True,
    ]
    assert [subprocess.run([f"repro/1/{name}.sh"]).returncode for name in ("compile", "run")] == [0, 1]


def test_the_pass_that_cannot_lower_a_node_and_the_patterns_that_the_compiler_has():
    model = parse("(int32[2] x) => (int32[2] y) { a = Abs(x) y = Pow(a, a) }")
    (culprit,) = check(model, ref_backend="ort", diagnose=True).diagnosis.culprits
    assert culprit.nodes == ["y"] and len(culprit.passes) == 1 and "fails while" in culprit.pass_evidence
    assert {"SqrtofConst", "AddConstProp"} <= set(switches.patterns(install.locate(None)))


VECTORS = "-O3 --march=x86-64"
on_amd64 = pytest.mark.skipif(host.arch() != "amd64", reason="these reads are those of amd64's vector code")


def after_a_product(columns):
    text = f"(float[3,8] x) => (float[3,{columns}] y) {{ p = MatMul(x, w) y = Relu(p) }}"
    return parse(text, weights={"w": floats(8, columns)})


@on_amd64
def test_a_read_past_an_internal_buffer_is_diagnosed():
    assert check(after_a_product(13), test=VECTORS).passed
    result = check(after_a_product(13), test=VECTORS, check_memory=True, reproducer="repro")
    assert result.failure.memory == MemoryFault("read", "internal", None, 172, "after", 84)
    assert blamed(result) == [({"p", "y"}, "memory")]
    assert result.diagnosis.culprits[0].passes[0] == "convert-onnx-to-krnl"
    assert subprocess.run(["repro/1/run.sh"], capture_output=True).returncode == 3


@on_amd64
def test_a_read_past_an_input_through_a_view_is_found_by_a_thorough_check():
    text = """(float[batch,1000] x) => (float[batch,1,1000] y) <int64[1] axes = {1}, float half = {0.5}> {
        v = Unsqueeze(x, axes) y = Mul(v, half) }"""
    fault = check(parse(text), test=VECTORS, thorough=True).failure.memory
    assert fault == MemoryFault("read", "input", "x", 4000, "after", 96)


@on_amd64
def test_a_read_that_only_some_lengths_make():
    text = """(float[1,length,6] x) => (float[1,6,length] y) <float two = {2}> {
        t = Transpose <perm = [0, 2, 1]> (x) y = Mul(t, two) }"""
    results = [check(parse(text), test=VECTORS, check_memory=True, inputs=[floats(1, n, 6)]) for n in (16, 7)]
    assert results[0].passed and results[1].failure.memory.distance == 72


@on_amd64
def test_a_scalar_tail_and_an_allocations_own_padding_are_in_bounds():
    for model in (parse("(float[75] x) => (float[75] y) { y = Relu(x) }"), after_a_product(20)):
        assert check(model, test=VECTORS, check_memory=True).passed
