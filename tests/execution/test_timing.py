"""-n and -w. No test here says how long anything may take."""

import subprocess
from pathlib import Path

import pytest
from helpers import ADD, blamed, run, save

from checkmodel import check
from checkmodel.execution.timing import speedup_of, timing_of


def on_run(number, statement):
    """Flags with which the stand-in does this on one run of a loaded build, counted from 1."""
    Path("fault.c").write_text(f"static int runs; if (++runs == {number}) {{ {statement} }}")
    return f"-O1 --standin-c={Path('fault.c').absolute()}"


def test_both_sides_are_timed_every_time_and_the_speed_up_follows_from_their_medians():
    save(ADD)
    for _ in range(2):  # the second could have come from the cache
        done = run("-m", "model.onnx", "-n", 7, "-w", 2)
        reference, test = (done.json[side]["timing"] for side in ("reference", "test"))
        assert done.code == 0 and reference["runs"] == test["runs"] == 7 and "times as fast" in done.out
        assert done.json["speedup"]["median"] == pytest.approx(reference["run"] / test["run"])


def test_the_spread_sets_the_quartiles_against_each_other():
    reference, test = timing_of(0, 0, [8, 100, 6, 1, 4]), timing_of(0, 0, [1, 2, 3, 4, 5])
    assert vars(speedup_of(reference, test)) == {"median": 2, "low": 1, "high": 4}


@pytest.mark.parametrize("repeats", [{"n_iteration": 3}, {"warmup": 2}])
@pytest.mark.parametrize("side", ["ref", "test"])
@pytest.mark.full
def test_a_fault_of_the_second_run_alone_is_a_mismatch(standin, repeats, side):
    model, flags = save(ADD), {side: on_run(2, "own_copy(in)[0] += 1;")}
    assert check(model, trials=1, **flags).passed and check(model, **flags).status == "mismatch"
    result = check(model, **flags, **repeats)
    assert (result.status, result.outputs[0].run) == ("mismatch", 1) and "run 2" in str(result)


@pytest.mark.full
def test_a_later_runs_fault_is_diagnosed_and_reproduced(standin):
    result = check(save(ADD), test=on_run(2, "own_copy(in)[0] += 1;"), n_iteration=2, reproducer="repro")
    assert blamed(result) == [({"y"}, "wrong-code")] and "keeps state" in result.diagnosis.notes[0]
    assert subprocess.run(["repro/1/run.sh"], capture_output=True).returncode == 1
    crash = check("model.onnx", test=on_run(3, "abort();"), n_iteration=5).failure
    assert (crash.symptom, crash.run) == ("crash", 2)


def test_each_run_of_a_seeded_generator_is_held_against_the_same_run_of_the_other_side():
    text = "(float[4] x) => (float[4] y) { r = RandomUniformLike <seed = 3.0> (x) y = Add(x, r) }"
    assert check(save(text), n_iteration=3, warmup=1).passed
    other = save(text.replace("3.0", "4.0"), "other.onnx")
    assert check("model.onnx", test_model=other, n_iteration=3).status == "mismatch"
