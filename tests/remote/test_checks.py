"""A side on another machine gives what it gives here, and leaves only its cache there."""

import json
import os
import subprocess
from pathlib import Path

import decoders
import numpy as np
import pytest
from bugs import BUGS, model_with
from far_host import bare_python
from helpers import ADD, EXAMPLE, ROOT, blamed, call, cases, compiles, floats, halved, parse, save, suite

from checkmodel import Session, check
from checkmodel.backends.api import Backend
from checkmodel.backends.device import Device
from checkmodel.execution.remote.backend import RemoteBackend, RemoteDevice
from checkmodel.system import host

pytestmark = pytest.mark.full

HEAVY = "(float[1,512] x) => (float[1,512] y) { y = MatMul(x, w) }"
CHAIN = "(float[2,3] x) => (float[2,3] y) { a = Add(x, x) b = Neg(a) y = Sub(b, x) }"
EXACT = {"rtol": 0, "atol": 0}


@pytest.fixture
def traffic(far, monkeypatch):
    """Gives the bytes that the last connection carried there and back."""
    monkeypatch.setenv("CHECKMODEL_SSH", f'f() {{ tee there | {far.ssh} "$@" | tee back; }}; f')
    return lambda: (Path("there").stat().st_size, Path("back").stat().st_size)


def stored_bytes(folder):
    return sum(path.stat().st_size for path in (folder / "checkmodel-cache-1").rglob("*") if path.is_file())


def test_the_outputs_are_those_of_a_local_side_over_one_connection(far):
    here, there = (call("-m", EXAMPLE, "--backend", "ort", *words) for words in ([], ["--test-host", "far"]))
    assert (there.code, there.json["outputs"]) == (0, here.json["outputs"])
    assert (there.json["test"]["host"], there.json["test"]["arch"]) == ("far", host.arch())
    assert there.json["reference"]["host"] is None and "host far" in there.out
    assert far.logins == 1 and far.is_clean()


def test_a_model_travels_once_and_a_damaged_copy_is_never_used(far, traffic):
    model, size = parse(HEAVY, weights={"w": floats(512, 512)}), 2**20
    sides = {"backend": "ort", "test_host": "far", "trials": 1, "test": "-O0", **EXACT}
    assert check(save(model), no_cache=True, **sides).passed and stored_bytes(far.cache) == 0
    assert check("model.onnx", **sides).passed and traffic()[0] > size
    assert check(save(model, "renamed/other.onnx"), **sides).passed and traffic()[0] < size / 50
    assert far.cache.stat().st_mode & 0o777 == 0o700

    (copy,) = far.cache.rglob("contents")
    copy.write_bytes(copy.read_bytes()[:-9000] + bytes(8000) + copy.read_bytes()[-1000:])
    assert check("model.onnx", **sides).passed and traffic()[0] > size
    changed = save(HEAVY, "other.onnx", weights={"w": floats(512, 512, seed=1)})
    assert check("model.onnx", test_model=changed, **sides).status == "mismatch"


def test_the_cache_there_keeps_to_its_limit(start_host):
    far = start_host(CHECKMODEL_MAX_CACHE_BYTES="3M")
    for seed in range(4):
        save(HEAVY, f"models/{seed}.onnx", weights={"w": floats(512, 512, seed=seed)})
    assert suite("cases: [{model: models/*.onnx, backend: ort, trials: 1}]", "--test-host", "far").code == 0
    assert 2**20 < stored_bytes(far.cache) <= 3 * 2**20 and far.logins == 1


def test_every_kind_of_value_travels_and_either_side_may_be_there(far):
    model = parse("""(float[n,3] x, string[2] s, bool[3] b, seq(float[2]) q, int64[0] e) =>
        (float[n,3] y, string[2] t, bool[3] c, seq(float[2]) r, int64[0] f) {
        y = Neg(x) t = Identity(s) c = Not(b) r = Identity(q) f = Identity(e) }""")
    sample = {"x": floats(9000, 3), "s": np.array(["é\n", "checkmodel-sent/"]), "b": np.array([True, False, True])}
    sample |= {"q": [floats(2), floats(2, seed=1)], "e": np.zeros(0, np.int64)}
    with Session(model, backend="ort", ref_host="far", test_host="other") as session:
        for outputs in session.run(sample):
            assert np.array_equal(outputs["y"], -sample["x"]) and list(outputs["t"]) == list(sample["s"])
            assert np.array_equal(outputs["r"], sample["q"]) and list(outputs["c"]) == [False, True, False]
        result = session.check(inputs=sample, **EXACT)
    assert result.passed and (result.reference.host, result.test.host) == ("far", "other")


def test_without_onnx_there_the_types_of_a_model_are_inferred_here(far):
    model = halved(parse("(float[4] x) => (float[4] y) { a = Exp(x) b = Sin(a) y = Mul(a, b) }"))
    here, there = (check(model, backend="ort", **where) for where in ({}, {"test_host": "far"}))
    assert there.passed and there.test.precision == here.test.precision == {"float16": "float32"}


def test_the_same_build_on_one_machine_shows_nothing_whatever_that_is_called(far):
    for name, logins in (("far", 1), ("other", 3)):
        result = check(parse(ADD), ref="-O1", test="-O1", backend="ort", ref_host="far", test_host=name)
        assert (result.status, far.logins) == ("inconclusive", logins)


def test_flags_in_a_variable_are_not_lost_in_silence(far_with_standin, monkeypatch):
    monkeypatch.setenv("ONNX_MLIR_FLAGS", "--standin-wrong=Add")
    result = check(parse(ADD), test_host="far", trials=1)
    assert result.status == "inconclusive" and "ONNX_MLIR_FLAGS is set here, and does not reach far" in result.message


def test_auto_does_not_pass_on_a_runtime_there_for_a_user_who_has_the_compiler_here(far, standin):
    result = check(parse(ADD), test_host="far")
    assert (result.status, result.reference.backend, result.test.backend) == ("inconclusive", "onnx-mlir", "ort")
    assert "on far, onnx-mlir was not found" in result.message
    hunt = call("hunt", "--ref-host", "far", "--test-host", "far", "--ops", "Relu", "--models", 2, "-j", 1)
    assert hunt.code == 4 and "may not have had the sides that you mean: on far" in hunt.out


def test_a_compiler_there_gets_the_files_of_its_flags_and_keeps_its_builds(far_with_standin, standin):
    save(ADD, "my models/model.onnx")
    Path("my models/omconfig.json").write_text('{"compile_options": ["--standin-wrong=Add"]}')
    Path("flags.txt").write_text("-O2")
    words = ("-m", "my models/model.onnx", "--test-host", "far", "--host-python", bare_python(Path.cwd() / "bare"))
    wrong = call(*words, "-t", "@flags.txt")
    assert (wrong.code, wrong.json["reference"]["backend"], wrong.json["test"]["flags"]) == (1, "ort", ["@flags.txt"])
    assert wrong.json["test"]["hidden_flags"] == ["--standin-wrong=Add", "-O2"]
    Path("my models/omconfig.json").unlink()
    before, vouched = compiles(standin), ("-t", "@flags.txt", "--compiler-id", "the stand-in")
    first, second = call(*words, *vouched), call(*words, *vouched)
    assert (first.code, second.code, second.json["test"]["cached"], compiles(standin)) == (0, 0, True, before + 1)
    assert second.json["test"]["compiler"] == str(standin / "bin/onnx-mlir") and second.json["test"]["compiler_sha256"]
    call(*words, "-t", "--no-such-flag").refuses("far", "--no-such-flag")
    call(*words, "--test-compiler", "nowhere/onnx-mlir").refuses("far", "nowhere/onnx-mlir")
    crashed = call(*words, "-t", "--standin-compile=crash")
    assert (crashed.code, crashed.json["failure"]["symptom"]) == (3, "crash")


def test_a_diagnosis_names_the_nodes_and_the_pass_and_its_reproducer_runs_there(far):
    bug = BUGS["double-qdq"]
    result = check(model_with("double-qdq"), backend="ort", test_host="far", diagnose=True, reproducer="repro")
    assert (blamed(result), result.diagnosis.culprits[0].passes) == ([(bug.nodes, "wrong-code")], bug.passes)
    assert result.diagnosis.workaround and far.logins == 1 and far.is_clean()
    assert subprocess.run(["repro/1/run.sh"], capture_output=True).returncode == 1 and far.logins == 2
    assert Path("repro/1/session.py").read_text() == (ROOT / "checkmodel/backends/ort/standalone.py").read_text()


def test_the_ir_around_a_guilty_pass_comes_back_and_is_compiled_only_there(far_with_standin, standin):
    (standin / "planted").write_text("convert-onnx-to-krnl wrong")
    result = check(parse(CHAIN), ref_backend="ort", test_host="far", reproducer="repro")
    (culprit,) = result.diagnosis.culprits
    assert (culprit.nodes, culprit.passes[0]) == (["b"], "convert-onnx-to-krnl")
    assert ".Neg" in Path("repro/1/before.mlir").read_text() and ".Neg" not in Path("repro/1/after.mlir").read_text()


def test_a_device_there_gets_its_tolerance_and_a_verified_set_of_nodes_for_the_cpu(far):
    text = "(float[8,8] x) => (float[8,8] y, float[8,8] z) { y = Mul(x, w) z = Relu(x) }"
    model = parse(text, weights={"w": floats(8, 8)})
    sides = {"backend": "ort", "extra": "--maccel=NNPA", "test_host": "far", "trials": 1}
    assert check(model, **sides).passed
    result = check(model, rtol={"y": 1e-6, "z": 0.1}, atol=0, diagnose=True, reproducer="repro", **sides)
    assert (result.test.accelerator.name, result.diagnosis.culprits[0].kind) == ("NNPA", "precision-loss")
    assert result.diagnosis.workaround == "--config-file=repro/nnpa.json" and result.diagnosis.keep_on_cpu == ["y"]
    assert json.loads(Path("repro/nnpa.json").read_text())["nnpa_ops_config"]


def test_steps_find_what_they_find_here_and_state_does_not_travel_back_and_forth(far, traffic):
    other = decoders.decoder("other.onnx", decoders.FORGETS_AFTER_TEN)
    steps = {"backend": "ort", "prompts": [list(range(7))]}
    here, there = (
        check(decoders.decoder(), test_model=other, steps=12, **steps, **where) for where in ({}, {"test_host": "far"})
    )
    assert (there.status, there.first_failing_step, there.steps) == ("mismatch", here.first_failing_step, here.steps)
    assert check("model.onnx", steps=160, test_host="far", **steps).passed
    whole_caches = sum(512 * tokens for tokens in range(7, 167))  # the bytes of all steps' state
    assert max(traffic()) < whole_caches / 5


def test_a_hunts_workers_share_one_connection(far):
    words = ("hunt", "--backend", "ort", "--models", 40, "--ops", "Clip", "-j", 2, "--budget", 200)
    call(*words, "--out", "here")
    call(*words, "--test-host", "far")
    here, there = (json.loads(Path(out, "results.json").read_text()) for out in ("here", "check-results"))
    assert there["runs"][0]["hunt"]["compared"] > 20 and there["runs"][0]["hunt"]["test"]["host"] == "far"
    assert {case["signature"] for case in there["cases"]} == {case["signature"] for case in here["cases"]}
    assert far.logins == 1 and far.is_clean()


def test_a_suites_compiler_is_a_path_there(far_with_standin, standin):
    relative = os.path.relpath(standin, Path("~" + Path.home().owner()).expanduser())
    text = f"cases: [{{model: {save(ADD).absolute()}, test-host: far, test-compiler: {relative}, trials: 1}}]"
    assert suite(text, path="deep/suite.yaml").code == 0
    assert [case["test"]["backend"] for case in cases().values()] == ["onnx-mlir"]


def test_whatever_a_backend_or_device_can_be_asked_is_passed_on():
    only_for_its_own_session = {"fingerprint", "read_failure", "guarded", "precision", "compile_from"}
    only_reading_ir = {"as_onnx", "left_unlowered"}
    for kind, proxy, kept in (
        (Backend, RemoteBackend, only_reading_ir | only_for_its_own_session),
        (Device, RemoteDevice, set()),
    ):
        methods = {name for name, own in vars(kind).items() if callable(own) and not name.startswith("_")}
        assert methods - vars(proxy).keys() == kept
