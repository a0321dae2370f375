"""--diagnose: the guilty flags and nodes, the kind, and the reproducer."""

import json
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from bugs import AFTER, BEFORE, BUGS, model_with, weights_of
from helpers import ADD, COMMAND, blamed, call, floats, parse, save, save_data, wait_until

from checkmodel import check


@pytest.mark.parametrize("name", BUGS)
@pytest.mark.full
def test_reported_bugs_get_their_pass_nodes_workaround_and_reproducer(name):
    bug, model = BUGS[name], save(model_with(name))
    done = call("-m", model, "--diagnose", "--reproducer", "repro")
    (culprit,), workaround = done.json["diagnosis"]["culprits"], done.json["diagnosis"]["workaround"]
    assert done.code == bug.exit_code
    assert (set(culprit["nodes"]), culprit["flags"], culprit["level"], culprit["minimal"]) == (
        bug.nodes,
        bug.passes,
        bug.level,
        True,
    )
    assert culprit["kind"] == ("wrong-code" if bug.exit_code == 1 else "build-failure")
    assert call("-m", model, "-t", f"-O3 {workaround}").code == 0

    moved = Path(shutil.move(culprit["reproducer"], "moved elsewhere")).absolute()
    model.unlink()
    assert subprocess.run([moved / "run.sh"], cwd="/", capture_output=True).returncode == bug.exit_code
    onnx.checker.check_model(str(moved / "model.onnx"))
    assert (
        bug.passes[0] in (moved / "README.md").read_text() and "opset_import" in (moved / "model.onnxtext").read_text()
    )
    assert call("-m", moved, "--golden", moved / "test_data_set_0", "-t", "-O0").code == 0


CHAIN = "(float[2,3] x) => (float[2,3] y) { a = Add(x, x) b = Mul(a, x) c = Neg(b) d = Abs(c) y = Sub(d, x) }"


@pytest.mark.parametrize(
    ("name", "status", "kind"),
    [("layer-norm", "mismatch", "reference-wrong"), ("relu-clip", "reference-failed", "build-failure")],
)
@pytest.mark.full
def test_a_guilty_reference(name, status, kind):
    result = check(model_with(name), ref="-O3", test="-O0", diagnose=True, reproducer="repro")
    assert (result.status, blamed(result), result.diagnosis.workaround) == (status, [(BUGS[name].nodes, kind)], None)
    assert subprocess.run(["repro/1/run.sh"], capture_output=True).returncode == result.exit_code


@pytest.mark.full
def test_with_only_a_golden_it_finds_a_side_to_trust_or_says_why_not():
    model = save(model_with("layer-norm"))
    call("-m", model, "-s", "golden")
    assert blamed(check(model, golden="golden", diagnose=True)) == [(BUGS["layer-norm"].nodes, "wrong-code")]
    x = floats(2, 3)
    wrong = check(save(ADD), golden=save_data("wrong", [x], [x]), diagnose=True)
    assert blamed(wrong) == [(set(), "undetermined")] and "no side to record" in wrong.diagnosis.notes[0]
    assert "faulty export" in wrong.diagnosis.culprits[0].evidence


def test_rounding_is_called_rounding_with_a_tolerance_that_passes():
    w, x = floats(32, 32, scale=0.2), floats(16, 32)
    steps = " ".join(f"m{step} = MatMul(h{step}, w) h{step + 1} = Tanh(m{step})" for step in range(12))
    model, state = parse(f"(float[16,32] h0) => (float[16,32] h12) {{ {steps} }}", weights={"w": w}), x.astype(float)
    for _ in range(12):
        state = np.tanh(state @ w)
    data = {"inputs": [x], "golden": [state.astype(np.float32)], "rtol": 1e-6}
    result = check(model, atol=1e-9, diagnose=True, **data)
    assert (result.status, blamed(result)) == ("mismatch", [(set(), "rounding")])
    assert result.diagnosis.justified_atol < 1e-4 and check(model, atol=result.diagnosis.justified_atol, **data).passed


def test_noise_that_only_the_test_model_adds_is_called_nondeterministic():
    model = parse("(float[64] x) => (float[64] y) { noise = RandomUniformLike(x) y = Add(x, noise) }")
    result = check(model, ref_backend="reference", trials=1, diagnose=True)  # two generators cannot be pinned
    assert (result.status, result.diagnosis) == ("inconclusive", None)
    quiet = parse("(float[64] x) => (float[64] y) { y = Add(x, x) }")
    assert blamed(check(quiet, test_model=model, trials=1, diagnose=True)) == [({"noise"}, "nondeterministic")]


@pytest.mark.parametrize("draw", ["RandomUniformLike <seed = 1.0> (x)", "Dropout <seed = 1> (x, half, yes)"])
@pytest.mark.full
def test_another_generator_is_not_called_wrong_code(draw):
    text = f"(float[64] x) => (float[64] y) {{ noise = {draw} y = Add(x, noise) }}"
    model = parse(text, weights={"half": np.float32(0.5), "yes": np.True_})
    assert blamed(check(model, ref_backend="reference", diagnose=True)) == [({"noise"}, "undetermined")]


def test_at_the_budget_it_gives_what_it_has():
    result = check(model_with("layer-norm"), diagnose=True, budget=1e-6, reproducer="repro")
    (culprit,) = result.diagnosis.culprits
    assert (
        result.status == "mismatch"
        and not culprit.minimal
        and culprit.reproducer
        and "budget" in result.diagnosis.notes[0]
    )


@pytest.mark.full
def test_ctrl_c_gives_what_it_has_and_keeps_the_verdict(standin):
    flags = "-O1 --standin-wrong=Neg"
    process = subprocess.Popen(
        [*COMMAND, "-m", save(CHAIN), "-t", flags, "--diagnose", "--json", "r.json"], stdout=subprocess.DEVNULL
    )
    wait_until(lambda: (standin / "calls.log").exists() and len((standin / "calls.log").read_text().splitlines()) >= 4)
    process.send_signal(signal.SIGINT)
    assert process.wait() == 1
    diagnosis = json.loads(Path("r.json").read_text())["diagnosis"]
    assert not diagnosis["culprits"][0]["minimal"] and diagnosis["notes"] == ["it was interrupted"]


def test_a_pass_is_not_diagnosed():
    assert (
        check(
            parse(
                f"(float[8,8] x) => (float[8,8] y) {{ {BEFORE} b = Neg(a) {AFTER} }}",
                weights=weights_of(BUGS["layer-norm"]),
            ),
            diagnose=True,
        ).diagnosis
        is None
    )
