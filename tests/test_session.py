"""`checkmodel.Session`."""

import gc
import json
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from bugs import model_with
from helpers import ADD, ENDLESS, EXAMPLE, FAR, blamed, compiles, floats, marked_processes, parse, save, wait_until

from checkmodel import CheckFailed, Session, UsageError, check

pytestmark = pytest.mark.cold

GATHER = "(float[4] x, int64[1] at) => (float[1] y) { y = Gather(x, at) }"


def verdict(result):
    told = result.to_json()
    return [told[key] for key in ("status", "inputs", "outputs", "input_sets", "warnings", "tolerance", "command")]


def test_each_check_gives_what_a_check_of_its_own_gives_whatever_came_before():
    ways = [
        {},
        {"seed": 3},
        {"thorough": True},
        {"atol": 0, "rtol": 0},
        {"atol": "auto", "seed": 5},
        {"inputs": [{"image": floats(1, 3, 32, 32, seed=seed)} for seed in range(3)]},
        {"n_iteration": 2},
    ]
    alone = [verdict(check(EXAMPLE, **way)) for way in ways]
    with Session(EXAMPLE) as session:
        assert [verdict(session.check(**way)) for way in ways * 2] == alone * 2
    assert {status for status, *_ in alone} == {"pass", "mismatch"}


def test_it_compiles_once_even_without_the_cache(standin):
    with Session(save(ADD), no_cache=True) as session:
        built = compiles(standin)
        assert all(session.check(seed=seed) for seed in range(3)) and session.run(floats(2, 3))
    assert compiles(standin) == built >= 2


def test_run_gives_each_sides_own_arrays():
    x = floats(2, 3)
    with Session(parse(ADD), test_model=parse(FAR), seed=1, shape_info="0:2x3") as session:
        reference, test = session.run({"x": x})
        reference["y"][0, 0] += 0  # they are the caller's
        session.run([x * 2])
        with pytest.raises(UsageError, match="one sample"):
            session.run([{"x": x}, {"x": x}])
        with pytest.raises(UsageError, match="2x3"):
            session.run(floats(5))
    np.testing.assert_array_equal(reference["y"], x + 1)
    np.testing.assert_array_equal(test["y"], x + 50)


def test_a_run_that_fails_raises_and_the_session_goes_on():
    with Session(parse(GATHER)) as session:
        with pytest.raises(CheckFailed, match="Gather"):
            session.run([floats(4), np.array([9])])
        assert session.check(inputs=[floats(4), np.array([9])]).status == "reference-failed"
        assert session.run([floats(4), np.array([2])])[1]["y"] == floats(4)[2]


def test_the_sessions_keywords_are_defaults_and_a_golden_is_for_one_check():
    x = floats(2, 3)
    with Session(parse(ADD), test_model=parse(FAR), atol=60) as session:
        assert session.check() and not session.check(atol=1) and session.check(atol=None)
        assert session.check(inputs=x, golden={"y": x + 50}, atol=0) and session.check(golden=lambda x: x + 50, atol=0)
        assert not session.check(inputs=x, atol=0)


def test_it_diagnoses_and_writes_reports():
    with Session(model_with("layer-norm")) as session:
        found = session.check(diagnose=True, json="r.json")
        assert blamed(found) == blamed(check(model_with("layer-norm"), diagnose=True)) != []
        assert json.loads(Path("r.json").read_text())["status"] == session.check().status == "mismatch"


def test_a_side_that_does_not_build_is_the_result_of_every_check():
    broken = parse("(float[2,3] x) => (float[2,3] y) { y = NoSuchOperator(x) }")
    with Session(parse(ADD), test_model=broken) as session:
        assert [session.check().failure.side for _ in range(2)] == ["test", "test"]


@pytest.mark.parametrize("keyword", [{"test": "-O1"}, {"test_model": EXAMPLE}, {"backend": "reference"}])
def test_a_keyword_that_changes_a_build_is_refused(keyword):
    with Session(parse(ADD)) as session, pytest.raises(UsageError, match=f"{next(iter(keyword))}.*new Session"):
        session.check(**keyword)


def test_a_model_that_has_changed_does_not_pass_on_its_old_build():
    with Session(save(ADD), test_model=save(ADD, "test.onnx")) as session:
        assert session.check()
        save(FAR, "test.onnx")
        with pytest.raises(UsageError, match=r"test\.onnx has changed"):
            session.check()


def test_threads_get_the_outputs_of_their_own_inputs():
    samples = [floats(2, 3, seed=seed) for seed in range(16)]
    with Session(parse(ADD)) as session, ThreadPoolExecutor(4) as threads:
        outputs = [test["y"] for _, test in threads.map(session.run, samples)]
    np.testing.assert_array_equal(outputs, np.array(samples) + 1)


@pytest.fixture
def children(monkeypatch, tmp_path):
    monkeypatch.setenv("MARK", str(tmp_path / "mark"))
    return lambda: marked_processes(str(tmp_path / "mark"))


def test_workers_that_died_are_replaced_and_none_outlives_it(children):
    session = Session(parse(ADD))
    workers = children()
    for worker in workers:
        os.kill(worker, signal.SIGKILL)
        os.waitid(os.P_PID, worker, os.WEXITED | os.WNOWAIT)
    assert len(workers) == 2 and session.check()
    del session
    gc.collect()
    wait_until(lambda: not children())


def test_an_interrupt_closes_it(children):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    session = Session(parse(ENDLESS))
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        session.check()
    wait_until(lambda: not children())
    with pytest.raises(UsageError, match="closed"):
        session.check()


def test_run_refuses_a_reference_that_is_stored_and_takes_one_that_computes():
    sample = {"x": floats(2, 3, seed=9)}
    check(save(ADD), save_ref="stored")
    for settings in ({"golden": "stored"}, {"skip_ref": True, "save_ref": "stored"}):
        with Session("model.onnx", **settings) as session, pytest.raises(UsageError, match="stored"):
            session.run(sample)
    with Session("model.onnx", golden=lambda x: 2 * x) as session:
        np.testing.assert_array_equal(session.run(sample)[0]["y"], 2 * sample["x"])
