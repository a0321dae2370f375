"""Running suites: selection, outcomes and reruns."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from bugs import model_with
from helpers import ADD, COMMAND, ENDLESS, FAR, call, cases, marked_processes, outcomes, run, save, suite


def test_a_matrix_shares_its_reference_even_without_the_cache():
    save(ADD, "team/models/a.onnx")
    save(ADD.replace("Add", "Sub"), "team/models/b.onnx")
    save(model_with("layer-norm"), "team/bug.onnx")
    text = """
defaults: {backend: ort, ref: -O0, rtol: 1e-3, atol: 1e-5}
cases:
  - model: models/*.onnx
    test: [-O1, -O3]
  - {name: known-bug, model: bug.onnx, test: -O1, xfail: onnxruntime issue 30513}
"""
    assert suite(text, "-j", 4, "--no-cache", path="team/suite.yaml").code == 0
    names = [f"models/{model}.onnx [{level}]" for model in "ab" for level in ("-O1", "-O3")]
    assert outcomes() == {**dict.fromkeys(names, "passed"), "known-bug": "expected-failure"}
    assert sum(not case["reference"]["cached"] for case in cases().values()) == 3
    assert not Path("check-ref").exists() and not Path("cache").exists()


@pytest.mark.full
def test_each_way_to_end_costs_only_its_own_case(standin):
    save(ADD)
    save(ENDLESS, "endless.onnx")
    save(ADD.replace("Add(x, one)", "Sin(x)"), "sin.onnx")
    Path("broken.onnx").write_text("no model")
    text = """
defaults: {model: model.onnx, ref-backend: ort}
cases:
  - {name: crash, test: --standin-run=crash}
  - {name: hang, model: endless.onnx, test-backend: ort, timeout: 3, xfail: not an excuse}
  - {name: broken, model: broken.onnx, xfail: not an excuse}
  - {name: unsupported, model: sin.onnx, xfail: not an excuse}
  - {name: allowed, model: sin.onnx, allow-unsupported: yes}
  - {name: mended, xfail: old bug}
  - {name: excused, test: --standin-compile=crash, xfail: known}
  - {name: skipped, arch: {amd64: {skip: too slow}}}
  - {name: fine}
"""
    assert suite(text).code == 1
    assert list(outcomes().values()) == [
        *["failed"] * 3,
        "unsupported",
        "allowed-unsupported",
        "unexpected-pass",
        "expected-failure",
        "skipped",
        "passed",
    ]
    assert [case["status"] for case in cases().values()][:3] == ["test-failed", "reference-failed", "error"]


@pytest.mark.full
def test_shards_are_complete_and_stable_and_k_selects():
    for number in range(30):
        save(ADD, f"m{number}.onnx")
    everything = suite("cases: [{model: '*.onnx', test: [-O1, -O2]}]", "--list").out.splitlines()
    shards = [call("suite", "suite.yaml", "--list", "--shard", f"{index}/3").out.splitlines() for index in (1, 2, 3)]
    assert sorted(name for shard in shards for name in shard) == sorted(everything) and all(shards)
    save(ADD, "a-new-one.onnx")
    assert [
        name for name in call("suite", "suite.yaml", "--list", "--shard", "2/3").out.splitlines() if "new" not in name
    ] == shards[1]
    assert call("suite", "suite.yaml", "--list", "-k", "m7.onnx [-O2]").out == "m7.onnx [-O2]\n"
    call("suite", "suite.yaml", "-k", "nothing").refuses("-k nothing")
    call("suite", "suite.yaml", "--shard", "0/3").refuses("--shard")


@pytest.mark.full
def test_failures_are_diagnosed_as_they_occur_and_only_they_are_rerun():
    save(ADD, "good.onnx")
    save(model_with("relu-clip"), "bad.onnx")
    first = suite("cases: [good.onnx, bad.onnx]", "--diagnose")
    assert first.code == 1 and "FuseReluClip" in first.out
    assert cases()["bad.onnx"]["diagnosis"]["culprits"][0]["reproducer"].startswith(
        "check-results/reproducers/bad-onnx"
    )
    shutil.copy("good.onnx", "bad.onnx")
    again = call("suite", "suite.yaml", "--rerun-failed")
    assert (
        again.code == 0
        and "good.onnx" not in again.out
        and set(outcomes().values()) == {"passed"}
        and len(outcomes()) == 2
    )


@pytest.mark.full
def test_diagnosed_cases_share_their_workers(tmp_path):
    save(model_with("layer-norm"))
    listed = [{"model": "model.onnx", "name": f"seed-{seed}", "seed": seed, "trials": 1} for seed in range(12)]
    Path("suite.yaml").write_text(json.dumps({"cases": listed}))
    marker = f"marked-{tmp_path}"
    command, environment = [*COMMAND, "suite", "suite.yaml", "-j", "1", "--diagnose"], {**os.environ, "MARK": marker}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
        counts = [len(marked_processes(marker)) for line in process.stdout if b"; wrong-code" in line]
    assert len(counts) == 12
    assert 4 <= max(counts) <= 6  # the coordinator, its guard, and one or two workers of each kind


@pytest.mark.parametrize(
    ("before", "after", "edited"),
    [
        ("xfail: known", "seed: 42", False),
        ("atol: 100", "atol: 0.01", False),
        ("test: -O0, allow: same-build", "test: -O1, allow: same-build", False),
        ("seed: 42", "seed: 42", True),
    ],
)
@pytest.mark.full
def test_a_rerun_keeps_no_result_of_a_case_that_has_changed(before, after, edited):
    save(ADD, "same.onnx")
    save(ADD if edited else model_with("layer-norm"))
    assert suite(f"cases: [same.onnx, {{model: model.onnx, {before}}}]").code == 0
    if edited:
        save(model_with("layer-norm"))
    again = suite(f"cases: [same.onnx, {{model: model.onnx, {after}}}]", "--rerun-failed")
    assert (again.code, outcomes()) == (1, {"same.onnx": "passed", "model.onnx": "failed"})
    assert "kept from the earlier run: 1 case" in again.out


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.full
def test_an_interrupted_run_keeps_what_it_has_and_is_not_green(number):
    save(ADD, "a.onnx")
    save(ENDLESS, "b.onnx")
    assert suite("cases: [a.onnx, b.onnx]", "-k", "a.onnx").code == 0
    with subprocess.Popen([*COMMAND, "suite", "suite.yaml", "-j", "1"], stdout=subprocess.PIPE) as process:
        assert process.stdout.readline().startswith(b"passed")
        process.send_signal(number)
    assert process.returncode != 0 and list(cases()) == ["a.onnx"] * (number == signal.SIGTERM)
    assert "b.onnx" in json.loads(Path("check-results/results.json").read_text())["runs"][0]["not_run"]
    assert 'errors="1"' in Path("check-results/junit.xml").read_text()
    assert call("report", "check-results", "--out", "merged").code == 1


@pytest.mark.full
def test_a_rerun_goes_by_contents_and_by_the_compiler(standin):
    def rerun(**variables):
        done = run("suite", "suite.yaml", "--rerun-failed", env={**os.environ, **variables})
        return done.code, "kept from the earlier run" in done.out

    def edit(path, old, new):
        before = path.stat()
        path.write_bytes(path.read_bytes().replace(old, new))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    save(ADD)
    test_model = save(ADD, "test.onnx")
    assert suite("cases: [{model: model.onnx, test-model: test.onnx, ref-backend: ort}]").code == 0
    assert rerun() == (0, True)
    assert rerun(CHECKMODEL_COMPILER_ID="") == rerun(CHECKMODEL_COMPILER_ID="") == (0, False)  # a wrapper
    assert rerun(CHECKMODEL_BACKEND="ort") == rerun() == (0, False)
    edit(standin / "bin/onnx-mlir", b'"a + b"', b'"a - b"')
    assert rerun() == (1, False)
    assert rerun(CHECKMODEL_BACKEND="ort") == (0, False)
    edit(test_model, b"\x03Add", b"\x03Sub")
    assert rerun(CHECKMODEL_BACKEND="ort") == (1, False)


@pytest.mark.full
def test_a_rerun_never_drops_a_red_result():
    save(ADD)
    save(FAR, "far.onnx")
    good, bad = "{name: good, model: model.onnx}", "{name: bad, model: model.onnx, test-model: far.onnx}"
    assert suite(f"cases: [{good}, {bad}]").code == 1
    for entries, words in ((f"{good}, {bad}", ("-k", "good")), (good, ()), (f"{good}, {bad[:-1]}, skip: later}}", ())):
        done = suite(f"cases: [{entries}]", "--rerun-failed", *words)
        assert (done.code, outcomes()) == (1, {"good": "passed", "bad": "failed"}) and "bad, in the earlier" in done.out
    assert suite("typo", "--rerun-failed").code == 2
    assert suite(f"cases: [{good}]", "--rerun-failed").code == 1 and outcomes()["bad"] == "failed"
    save(ADD, "far.onnx")
    assert suite(f"cases: [{good}, {bad}]", "--rerun-failed").code == 0


@pytest.mark.full
def test_a_suite_that_compares_nothing_is_red_but_one_shard_may():
    save(ADD)
    save(ADD.replace("Add", "NoSuchOp"), "odd.onnx")
    idle = "{model: model.onnx, name: a, skip: later}, {model: odd.onnx, name: b, allow-unsupported: true}"
    done = suite(f"cases: [{idle}]")
    assert done.code == 1 and "compared nothing" in done.out
    for more, code in (("", 1), (", model.onnx", 0)):
        assert [suite(f"cases: [{idle}{more}]", "--shard", f"{n}/2", "--out", f"s{n}").code for n in (1, 2)] == [0, 0]
        assert call("report", "s1", "s2", "--out", "merged").code == code
    assert suite("cases: [model.onnx, {model: model.onnx, backend: c, test: --target=s390x, skip: later}]").code == 0
    assert "no result from s390x" in call("report", "check-results", "--out", "merged", "--require-arch", "s390x").out
