"""Whether a step is wrong in itself or the state has drifted, and what its reproducer holds."""

import subprocess
from pathlib import Path

import decoders
import pytest
from decoders import decoder, running_sum
from helpers import blamed, save

from checkmodel import check


def repeats(culprit):
    return subprocess.run([Path(culprit.reproducer, "run.sh")], capture_output=True).returncode == 1


@pytest.mark.parametrize(
    ("fault", "step", "nodes"),
    [
        ("SEES_THE_FUTURE", 0, {"is_first", "lax", "seen"}),
        ("IGNORES_PADDING", 0, {"mask"}),
        ("FORGETS_AFTER_TEN", 4, {"age", "young", "window", "seen"}),
        ("SPOILS_A_CACHE", 0, {"present.1.value"}),
    ],
)
def test_a_step_that_is_wrong_in_itself_gets_its_nodes_and_a_reproducer_of_one_run(fault, step, nodes):
    other = decoder("other.onnx", getattr(decoders, fault))
    result = check(decoder(), test_model=other, steps=12, prompts=[list(range(7))], diagnose=True, reproducer="repro")
    [(found, kind)], [culprit] = blamed(result), result.diagnosis.culprits
    assert (result.diagnosis.step, result.diagnosis.drifted, kind) == (step, False, "wrong-code")
    assert found and found <= nodes and repeats(culprit)
    assert "--steps" not in Path(culprit.reproducer, "run.sh").read_text()


def test_drift_is_traced_to_the_nodes_that_lose_a_little_at_each_step():
    other = running_sum("down.onnx", decoders.ROUNDS_DOWN)
    result = check(running_sum(), test_model=other, state="after=before", steps=64, atol=0.01, rtol=0, diagnose=True)
    assert result.diagnosis.drifted and result.diagnosis.step < result.first_failing_step
    [(found, _)] = blamed(result)
    assert "whole" in found and found <= {"large", "whole", "after"}


_LEAKY = """(float[64] x, float[64] state) => (float[64] y, float[64] next_state) <float keep = {1}> {
    kept = Mul(state, keep)
    size = Abs(x)
    next_state = Add(kept, size)
    y = Neg(next_state)
}"""


def test_drift_that_no_single_step_shows_gets_a_reproducer_of_steps():
    other = save(_LEAKY.replace("{1}", "{0.999999}"), "other.onnx")
    result = check(save(_LEAKY), test_model=other, steps=40, diagnose=True, reproducer="repro")
    [culprit] = result.diagnosis.culprits
    assert result.first_failing_step > 3 and result.diagnosis.drifted and culprit.nodes == []
    assert repeats(culprit)


def test_rounding_that_adds_up_past_a_given_tolerance_is_called_rounding():
    reordered = _LEAKY.replace("size = Abs(x)", "size = Abs(x) half = Mul(size, part) more = Add(kept, half)")
    reordered = reordered.replace("Add(kept, size)", "Add(more, half)").replace("{1}", "{1}, float part = {0.5}")
    settings = {"test_model": save(reordered, "other.onnx"), "steps": 100, "rtol": 0}
    result = check(save(_LEAKY), atol=4e-6, diagnose=True, **settings)
    assert result.status == "mismatch" and blamed(result) == [(set(), "rounding")]
    assert check("model.onnx", atol=result.diagnosis.justified_atol, **settings).passed


def test_the_pass_that_spoils_a_later_step_is_named(planted):
    """The subtraction has no effect on a state of zeros."""
    text = """(float[4] x, float[4] state) => (float[4] y, float[4] next_state) <float zero = {0}> {
        turned = Sub(zero, state)
        next_state = Add(turned, x)
        y = Tanh(next_state)
    }"""
    result = check(save(text), backend="standin-planted", test="-O1 --plant=commute", steps=4, diagnose=True)
    [culprit] = result.diagnosis.culprits
    assert (result.first_failing_step, culprit.nodes, culprit.passes) == (1, ["turned"], ["Commute"])
