"""Hunts through the command: on ONNX Runtime, and on a stand-in compiler with planted faults."""

import json
import os
import shlex
import signal
import subprocess
from pathlib import Path

import pytest
from helpers import COMMAND, cases, floats, marked_processes, run, save, wait_until
from junitparser import JUnitXml

pytestmark = pytest.mark.full

COMMUTE = ["--backend", "standin-planted", "-t", "-O1 --plant=commute"]
SHIFT = "shift (float[4,4] x) => (y) <float[4] c> { a = Abs(x) y = Sub(a, c) }"
EACH = "each (float[4] x) => (y) { y = ${%s}(x) }"
NO_WRAPPING = """
sound_load = load

def load(options):
    from checkmodel.tensors.tensor import Tensor

    def clipped(name, value):
        return Tensor.from_numpy(value.numpy().clip(0)) if name == "places" else value

    run = sound_load(options)
    return lambda inputs: run({name: clipped(name, value) for name, value in inputs.items()})
"""


def hunt(*words, idioms=None, models=100):
    if idioms:
        Path("own.idioms").write_text(idioms)
        words += ("--idioms", "own.idioms", "--only-given")
    return run("hunt", "-j", "1", "--models", models, *words)


def totals(folder="check-results"):
    return json.loads(Path(folder, "results.json").read_text())["hunt"]


def culprit(case):
    (found,) = case["diagnosis"]["culprits"]
    return found


def test_a_short_seeded_hunt_finds_the_planted_fault(planted):
    done = hunt(*COMMUTE, "--seed", "1", "--ops", "Sub")
    case = cases()["Commute: Sub, wrong result"]  # many idioms show it unedited; which edits are met depends on timing
    assert done.code == 1 and "silently wrong: Commute: Sub, wrong result" in done.out
    assert {(tuple(culprit(other)["passes"]), culprit(other)["kind"]) for other in cases().values()} == {
        (("Commute",), "wrong-code")
    }
    assert (case["signature"], culprit(case)["operators"]) == (case["name"], ["Sub"])
    assert case["hits"] > 1 and totals()["models"] == 100 >= totals()["compared"] > 83
    folder = Path(culprit(case)["reproducer"])
    assert subprocess.run([folder / "run.sh"], capture_output=True).returncode == 1
    assert case["name"] in Path("check-results/index.html").read_text()
    assert JUnitXml.fromfile("check-results/junit.xml").failures == len(cases())


def test_a_finding_says_what_sets_it_off_replays_and_keeps_its_signature_on_another_seed(planted):
    hunt(*COMMUTE, "--seed", "5", idioms=SHIFT, models=200)
    case = cases()["Commute: operands of Sub"]
    assert "operands swapped" in case["differences"][0]
    twin = Path(culprit(case)["reproducer"], "sound.onnxtext")
    assert run("-m", twin, *COMMUTE, "--atol", "auto").code == 0
    again = run(*shlex.split(case["command"])[1:], "--out", "again")
    assert again.code == 1 and cases("again")[case["name"]]["outputs"] == case["outputs"]
    hunt(*COMMUTE, "--seed", "6", "--out", "other", idioms=SHIFT, models=200)
    assert case["name"] in cases("other")
    sound = run("hunt", "--backend", "ort", "--idioms", "own.idioms", "--only-given", "--replay", "3")
    assert sound.code == 0 and "No finding: the sides agree" in sound.out and "main (" in sound.out


@pytest.mark.parametrize(
    "sides", [["--backend", "ort", "-t", "-O0"], ["--backend", "ort", "-r", "-O3"], ["--backend", "standin-planted"]]
)
def test_sides_that_are_sound_or_the_same_give_no_finding(planted, sides):
    done = hunt(*sides, models=400)
    assert not cases() and totals()["compared"] > 350
    assert (done.code, "same build on both sides" in done.out) == ((4, True) if "ort" in sides else (0, False))


def test_on_onnx_runtime_it_finds_real_bugs_and_lists_silent_ones_first():
    done = hunt("--backend", "ort", "--ops", "Pow", models=250)
    found = list(cases().values())
    silent = [case["failure"] is None for case in found]
    assert done.code == 1 and silent[0] and silent == sorted(silent, reverse=True)
    assert any(case["name"].startswith("LayerNormFusion: ") for case in found)


def test_a_crash_a_hang_and_a_huge_allocation_each_cost_a_case_and_are_findings(planted):
    flags = "-O1 --plant=crash,hang,hog"
    idioms = EACH % "Erf|Tanh|Sin|Abs|Neg|Relu|Exp|Ceil"
    done = hunt("--backend", "standin-planted", "-t", flags, "--timeout", "3", "--seed", "2", idioms=idioms, models=14)
    symptoms = {culprit(case)["operators"][0]: case["failure"]["symptom"] for case in cases().values()}
    assert done.code == 1 and symptoms == {"Erf": "crash", "Tanh": "timeout", "Sin": "error"}
    assert totals()["models"] == 14


def test_a_missing_output_is_a_finding(planted):
    done = hunt("--backend", "standin-planted", "-t", "-O1 --plant=drop", idioms=EACH % "Neg", models=3)
    assert done.code == 1 and culprit(cases()["Lower: Neg, wrong result"])["kind"] == "wrong-code"


def test_a_fault_that_comes_and_goes_is_never_green(planted):
    done = hunt(
        "--backend", "standin-planted", "-t", "-O1 --plant=race", "--ops", "Exp", idioms=EACH % "Exp", models=40
    )
    assert (done.code == 1 and cases()) or (done.code == 4 and totals()["unsettled"] and "--replay" in done.out)


def test_an_alarm_that_the_budget_leaves_unexamined_is_not_green(planted):
    words = ["--backend", "standin-planted", "-t", "-O1 --plant=hang", "--timeout", "4", "--budget", "16"]
    done = hunt(*words, idioms=EACH % "Tanh")
    assert done.code == 4 and not cases() and "INCONCLUSIVE" in done.out


def test_a_slow_compiler_gets_many_graphs_at_once_and_what_it_lacks_is_avoided(planted):
    sides = ["--ref-backend", "ort", "--test-backend", "standin-slow", "-t", "-O1 --plant=commute,lack --log=compiles"]
    done = hunt(*sides, idioms=f"{SHIFT}\n{EACH % 'Cos|Abs|Neg'}", models=400)
    assert done.code == 1 and list(cases()) == ["Commute: Sub, wrong result"]
    assert cases()["Commute: Sub, wrong result"]["hits"] > 1 and not totals()["unsettled"]
    assert max(map(int, Path("compiles").read_text().split())) > 20
    assert "Cos in float32" in totals()["avoided"] and 0 < totals()["unsupported"] < 45  # by chance, 65


def test_a_memory_fault_in_every_model_is_one_finding_and_hides_no_wrong_value(standin):
    Path("overread.c").write_text("volatile float beyond = x[n];")
    flags = f"-O0 --standin-c={Path('overread.c').absolute()} --standin-wrong=Neg"
    sides = ["--ref-backend", "ort", "--test-backend", "onnx-mlir", "-t", flags]
    done = hunt(*sides, "--seed", "3", idioms=EACH % "Neg|Abs", models=4)
    kinds = {case["name"].rpartition(": ")[2]: culprit(case)["kind"] for case in cases().values()}
    assert done.code == 1 and kinds == {"Neg, wrong result": "wrong-code", "read after an input": "memory"}


def test_on_onnx_mlir_it_finds_a_read_out_of_bounds(real_onnx_mlir):
    sides = ["--ref-backend", "ort", "--test-backend", "onnx-mlir", "-t", "-O3 --march=x86-64"]
    hunt(*sides, idioms="odd (float[1,7] x) => (y) { a = Transpose(x) b = Softmax(a) y = Add(b, b) }", models=8)
    found = next(culprit(case) for case in cases().values() if culprit(case)["kind"] == "memory")
    assert subprocess.run([Path(found["reproducer"], "run.sh")], capture_output=True).returncode == 3


def test_the_input_sets_for_a_models_traits_are_tried_and_a_finding_names_its_own(install_plugin):
    planted = (Path(__file__).parent.parent / "standin/planted.py").read_text()
    install_plugin("standin-planted", "planted:Planted", planted + NO_WRAPPING)
    idiom = "rows (int64[4] places) => (y) <float[8,4] table> { y = Gather(table, places) }"
    sides = ["--ref-backend", "ort", "--test-backend", "standin-planted", "-t", "-O1"]
    assert hunt(*sides, "--seed", "1", idioms=idiom, models=60).code == 1
    (case,) = cases().values()
    assert case["differences"] == ["it is run on negative indices"]
    assert run(*shlex.split(case["command"])[1:], "--out", "again").code == 1


def test_with_a_known_file_only_a_new_signature_is_red(planted):
    known = ["--known", "known.json"]
    assert hunt("--backend", "standin-planted", *known, "--update-known", idioms=SHIFT).code == 0
    assert hunt(*COMMUTE, *known, idioms=SHIFT, models=200).code == 1
    assert hunt(*COMMUTE, *known, "--update-known", idioms=SHIFT, models=200).code == 0
    done = hunt(*COMMUTE, *known, idioms=SHIFT, models=100)
    assert done.code == 0 and all(case["known"] for case in cases().values()) and cases()
    assert run("report", "check-results", "--out", "merged", *known).code == 0
    Path("empty.json").touch()
    assert run("report", "check-results", "--out", "merged", "--known", "empty.json").code == 1
    # A known bug that a hunt does not meet is neither gone nor forgotten.
    assert hunt("--backend", "standin-planted", *known, "--update-known", idioms=SHIFT).code == 0
    assert "Commute: operands of Sub" in Path("known.json").read_text()
    assert run("report", "check-results", "--out", "merged", *known).code == 0


def test_ctrl_c_keeps_the_findings_and_leaves_no_process(planted):
    marker = f"hunt-{os.getpid()}"
    process = subprocess.Popen(
        [*COMMAND, "hunt", *COMMUTE, "--ops", "Sub"], env={**os.environ, "MARKER": marker}, stdout=subprocess.PIPE
    )
    wait_until(lambda: Path("check-results/results.json").exists() and cases(), 120)
    process.send_signal(signal.SIGINT)
    assert b"silently wrong" in process.communicate()[0] and process.returncode == 130
    assert cases() and not totals()["finished"]
    assert all(Path(culprit(case)["reproducer"], "run.sh").is_file() for case in cases().values())
    wait_until(lambda: not marked_processes(marker))


def test_near_a_model_it_hunts_in_small_windows_of_it(planted):
    text = "(float[n,300] x) => (float[n,300] y) { a = MatMul(x, w) b = Sub(a, c) y = local.Odd(b) }"
    save(text, weights={"w": floats(300, 300), "c": floats(300)})
    done = hunt(*COMMUTE, "--near", "model.onnx", models=300)
    case = cases()["Commute: operands of Sub"]
    assert done.code == 1 and case["idiom"].startswith("near ") and "local.Odd" in done.out
    assert Path(culprit(case)["reproducer"], "model.onnx").stat().st_size < 5000


def test_loss_by_design_is_listed_apart_and_is_not_red():
    text = "lossy (float[4,4] x) => (y) <int8[4,4] w, float s = {0.02}> { v = DequantizeLinear(w, s) y = MatMul(x, v) }"
    done = hunt("--backend", "ort", "--seed", "1", idioms=text, models=8)
    assert done.code == 0 and "loss by design" in done.out
    assert [(culprit(case)["kind"], case["expected"]) for case in cases().values()] == [("precision-loss", True)]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--backend", "standin-planted", "-t", "-O1 --plant=lack", "--ref-backend", "ort", "--ops", "Cos"], "no Cos"),
        (["--backend", "ort", "-a", "--maccel=NNPA"], "no model had a node on it"),
        (["--backend", "ort", "--near", "model.onnx"], "no part of model.onnx is a valid model"),
    ],
)
def test_a_hunt_that_tested_nothing_is_inconclusive(planted, words, cause):
    save("(float[1,2,2,2] x) => (float[1,2,0,0] y) { y = AveragePool <kernel_shape = [3, 3]> (x) }")
    done = hunt(*words, idioms=None if "--near" in words else EACH % "Cos", models=3)
    assert done.code == 4 and cause in done.out and "INCONCLUSIVE" in done.out


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--budget", "0"], "--budget"),
        (["-t", "-O3", "-a", "-O1"], "exclude each other"),
        (["-t", "--disable=Nothing"], "has no such pass"),
        (["--ops", "Matmul"], "did you mean MatMul"),
        (["--ops", "TfIdfVectorizer"], "no idiom has"),
        (["--near", "none.onnx"], "none.onnx"),
        (["--known", "none.json"], "does not exist"),
        (["-a", "--shapeInformation=0:2"], "cannot fix the shapes"),
    ],
)
def test_bad_options_are_refused_and_an_earlier_report_does_not_stay_green(words, cause):
    Path("check-results").mkdir()
    Path("check-results/results.json").write_text('{"format": 1, "runs": [], "problems": [], "cases": []}')
    done = run("hunt", "--backend", "ort", *words)
    done.refuses(cause)
    assert cause in json.loads(Path("check-results/results.json").read_text())["problems"][0]
