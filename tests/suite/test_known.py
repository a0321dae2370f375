"""--known, --update-known and xfail: a job that is red only for news."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import ADD, call, cases, outcomes, save, suite

from checkmodel.suite.results.known import Known, KnownFile
from checkmodel.system import host
from checkmodel.values.endings import ending_of
from checkmodel.values.errors import UsageError
from checkmodel.values.results import OutputResult, Result

MODELS = {
    "right": ADD,
    "wrong": ADD.replace("{1}", "{2}"),
    "a-little-worse": ADD.replace("{1}", "{2.5}"),
    "far-worse": ADD.replace("{1}", "{50}"),
    "one-wrong": "(float[2,3] x) => (float[2,3] y) <float[2,3] one = {2, 1, 1, 1, 1, 1}> { y = Add(x, one) }",
    "not-a-number": ADD.replace("Add(x, one)", "Sqrt(x)"),
    "misshapen": "(float[2,3] x) => (float[3,2] y) { y = Transpose(x) }",
    "unsupported": "(float[2,3] x) => (float[2,3] y) { y = local.Unheard(x) }",
}
KNOWN = ("--known", "known.json")


def job(endings, *words):
    """Runs a suite whose cases end as `endings` says."""
    save(ADD)
    entries = [
        {"name": name, "model": "model.onnx"}
        | ({"skip": "later"} if ending == "skip" else {"test-model": str(save(MODELS[ending], f"{ending}.onnx"))})
        for name, ending in endings.items()
    ]
    return suite(json.dumps({"defaults": {"allow-unsupported": True}, "cases": entries}), *words)


def changes(key, folder="check-results"):
    return {item["name"]: item["kind"] for item in json.loads(Path(folder, "results.json").read_text())[key]}


def is_green(done, folder="check-results"):
    """By the exit code, with which every report has to agree."""
    junit, page = (Path(folder, name).read_text() for name in ("junit.xml", "index.html"))
    said = {done.code == 0, "\nOK: " in f"\n{done.out}", '<header class="good">' in page}
    assert said == {"<failure" not in junit and "<error" not in junit}, done.out
    return done.code == 0


def recorded():
    return json.loads(Path("known.json").read_text())["suites"]["suite"][host.arch()]


def test_known_failures_are_green_and_mended_cases_are_red_until_they_are_recorded():
    before = {"c": "wrong", "a": "right", "d": "unsupported", "b": "wrong"}
    assert job(before, *KNOWN, "--update-known").code == 0
    assert [(name, entry["outcome"]) for name, entry in recorded().items()] == [
        ("a", "pass"),
        ("b", "mismatch"),
        ("c", "mismatch"),
        ("d", "unsupported"),
    ]
    text = Path("known.json").read_text()
    done = job(now := before | {"c": "a-little-worse", "new": "right"}, *KNOWN)
    assert is_green(done) and changes("known_changes") == {} and "2 known-failure" in done.out
    done = job(now | {"b": "right"}, *KNOWN)
    assert not is_green(done) and changes("known_changes") == {"b": "mended"} and "--update-known" in done.out
    assert outcomes()["b"] == "unexpected-pass" and Path("known.json").read_text() == text
    merging = ("report", "check-results", "--out", "merged", *KNOWN)
    assert not is_green(call(*merging), "merged")
    assert is_green(call(*merging, "--update-known"), "merged") and is_green(call(*merging), "merged")
    assert outcomes("merged")["b"] == "passed"


@pytest.mark.full
def test_each_kind_of_news_is_red_and_a_baseline_shows_the_same():
    news = {
        "newly-failing": ("right", "wrong"),
        "newly-unsupported": ("right", "unsupported"),
        "newly-skipped": ("right", "skip"),
        "fails-differently": ("wrong", "misshapen"),
        "error-grew": ("wrong", "far-worse"),
        "gone": ("wrong", None),
    }
    before = {"steady": "right"} | {kind: was for kind, (was, _) in news.items()}
    job(before, *KNOWN, "--update-known", "--out", "before")
    for kind, (_, now) in news.items():
        done = job({name: ending for name, ending in (before | {kind: now}).items() if ending}, *KNOWN)
        assert done.code == 1 and changes("known_changes") == {kind: kind}, done.out
        assert kind in done.out and kind in Path("check-results/index.html").read_text()
        assert any(word in Path("check-results/junit.xml").read_text() for word in ("<failure", "<error"))
        assert call("report", "check-results", *KNOWN, "--baseline", "before", "--out", "merged").code == 1
        assert changes("changes", "merged") == changes("known_changes", "merged") == {kind: kind}
    assert job(before | {"new": "wrong"}, *KNOWN).code == 1


@pytest.mark.full
def test_a_known_mismatch_hides_no_regression():
    job({"a": "one-wrong"}, *KNOWN, "--update-known")
    done = job({"a": "wrong"}, *KNOWN)
    assert done.code == 1 and "y: from 1 to 6 elements" in done.out
    for ending in ("not-a-number", "far-worse", "wrong"):
        job({"a": ending}, *KNOWN, "--update-known")
        assert job({"a": ending}, *KNOWN).code == 0
    assert job({"a": "far-worse"}, *KNOWN).code == 1


@pytest.mark.full
def test_a_known_failure_that_varies_is_green_only_while_it_can_end_as_is_known(standin):
    """The stand-in's code counts its runs in a file, and crashes on those that are listed in another."""
    counted = (
        'FILE *f = fopen("runs", "a"); fputc(0, f); char name[32]; sprintf(name, "crash%ld", ftell(f)); fclose(f);'
    )
    Path("fault.c").write_text(f"{counted} if (!access(name, F_OK)) abort(); own_copy(in)[0] += 1;")
    text = f"cases: [{{model: {save(ADD)}, name: a, test: -O1 --standin-c={Path('fault.c').absolute()}}}]"

    def job_that_crashes(times, *words):
        for path in (*Path().glob("crash*"), *Path().glob("runs")):
            path.unlink()
        for number in range(1, times + 1):
            Path(f"crash{number}").touch()
        return suite(text, *KNOWN, *words)

    assert job_that_crashes(0, "--update-known").code == 0
    done = job_that_crashes(2)
    assert done.code == 0 and "from run to run: a" in done.out
    assert job_that_crashes(99).code == 1 and changes("known_changes") == {"a": "fails-differently"}
    Path("known.json").write_text(Path("known.json").read_text().replace('"how"', '"unsteady": true, "how"'))
    assert job_that_crashes(99).code == job_that_crashes(99, "--update-known").code == 0
    assert recorded()["a"]["unsteady"] and recorded()["a"]["outcome"] == "mismatch"


@pytest.mark.full
def test_an_unsteady_case_may_fail_although_it_passed_when_it_was_recorded():
    job({"a": "right"}, *KNOWN, "--update-known")
    Path("known.json").write_text(Path("known.json").read_text().replace('"pass"', '"pass", "unsteady": true'))
    done = job({"a": "wrong"}, *KNOWN)
    assert done.code == 0 and "1 known-failure" in done.out
    assert job({"a": "skip"}, *KNOWN).code == 1
    Path("known.json").write_text(Path("known.json").read_text().replace('"pass"', '"mismatch"'))
    assert is_green(job({"a": "right"}, *KNOWN)) and changes("known_changes") == {"a": "mended"}


def test_each_output_trial_and_run_counts_by_itself():
    def ending(*outputs):
        failed = [
            OutputResult(passed=False, reason="values", mismatched=1, **{"max_abs": 1.0} | own) for own in outputs
        ]
        return ending_of(Result("mismatch", "m", outputs=[*failed, OutputResult("sound", trial=5)]))

    large, small = {"name": "y", "max_abs": 100.0}, {"name": "z", "run": 2}
    before = ending(large, small)
    assert before.growth_since(before, 2) is None
    assert ending(large, small | {"max_abs": 50.0}).growth_since(before, 2) == "z: from 1 to 50"
    assert ending(large, small, small | {"trial": 1}).growth_since(before, 2) == "z: now also in trial 1"
    assert ending(large, small | {"run": 0}).growth_since(before, 2) == "z: now from run 1 on"


@pytest.mark.full
def test_an_update_leaves_out_old_results_that_a_rerun_only_carries():
    job({"a": "wrong", "b": "wrong"}, "--out", "old")
    job({"a": "right", "b": "wrong"}, *KNOWN, "--update-known")
    job({"a": "right", "b": "right"}, *KNOWN, "--update-known", "--rerun-failed", "--out", "old", "-k", "b")
    assert [entry["outcome"] for entry in recorded().values()] == ["pass", "pass"]
    job({"a": "right", "b": "right"}, "-k", "b")
    call("report", "check-results", "--baseline", "old", "--out", "merged")
    assert changes("changes", "merged") == {}


@pytest.mark.parametrize("excuse", ["", ", xfail: later"])
def test_a_case_that_never_ran_cannot_be_known(excuse):
    text = f"cases: [{{model: {save(ADD)}, name: good}}, {{model: model.onnx, name: typo, test: --bogus{excuse}}}]"
    done = suite(text, *KNOWN, "--update-known")
    assert not is_green(done) and "never checked: typo" in done.out and list(recorded()) == ["good"]
    entry = {"outcome": "error", "unsteady": True}
    Path("known.json").write_text(json.dumps({"format": 1, "suites": {"suite": {host.arch(): {"typo": entry}}}}))
    assert not is_green(call("report", "check-results", "--out", "merged", *KNOWN), "merged")


@pytest.mark.full
def test_a_part_of_a_suite_misses_nothing_and_updates_only_itself():
    before = {f"case{number}": "wrong" for number in range(6)}
    for shard in ("1/2", "2/2"):
        assert job(before, *KNOWN, "--update-known", "--shard", shard).code == 0
    assert list(recorded()) == list(before)
    assert job(before, *KNOWN, "--shard", "1/2").code == job(before, *KNOWN, "-k", "case1").code == 0
    assert job(before | {"case1": "right", "case2": "right"}, *KNOWN, "--update-known", "-k", "case1").code == 0
    assert [name for name, entry in recorded().items() if entry["outcome"] == "pass"] == ["case1"]


@pytest.mark.full
def test_another_architectures_failures_excuse_nothing_and_are_kept():
    job({"a": "wrong"}, *KNOWN, "--update-known")
    Path("known.json").write_text(Path("known.json").read_text().replace(host.arch(), "elsewhere"))
    done = job({"a": "wrong"}, *KNOWN)
    assert done.code == 1 and "every failure there is new" in done.out
    assert call("report", "check-results", *KNOWN, "--update-known", "--out", "merged").code == 0
    assert json.loads(Path("known.json").read_text())["suites"]["suite"].keys() == {"elsewhere", host.arch()}


def test_a_missing_compiler_is_never_recorded_as_known():
    done = job({"a": "right"}, *KNOWN, "--update-known", "--backend", "onnx-mlir")
    assert done.code == 1 and "was not updated" in done.out and not Path("known.json").exists()


def test_the_file_must_be_named_and_must_exist():
    job({"a": "right"}, "--update-known").refuses("--known")
    job({"a": "right"}, *KNOWN).refuses("known.json", "--update-known")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"format": 1,\n<<<<<<< HEAD\n', "merge conflict"),
        ('{"format": 2, "suites": {}}', "newer checkmodel"),
        ('{"format": 1, "cases": []}', "no 'suites'"),
        ('{"format": 1, "suites": {"s": {"amd64": {"a": {"outcome": "mismach"}}}}}', "mismatch"),
        ('{"format": 1, "suites": {"s": {"amd64": {"a": {"outcome": "pass"}, "a": {"outcome": "pass"}}}}}', "twice"),
        (
            '{"format": 1, "suites": {"s": {"amd64": {"a": {"outcome": "pass", "outputs": {"y": {"error": "?"}}}}}}}',
            "in a, expected float",
        ),
    ],
)
def test_a_damaged_file_is_refused_even_for_an_update(text, cause):
    Path("known.json").write_text(text)
    with pytest.raises(UsageError, match=cause):
        Known(KnownFile(Path("known.json"), update=True))


def test_xfail_can_say_which_failure_it_expects():
    save(ADD)
    save(MODELS["wrong"], "wrong.onnx")
    details = {"any": "", "fits": "status: mismatch, output: y", "crash": "symptom: crash", "other": "output: z"}
    lines = [f"  - {{name: {name}, xfail: {{reason: bug 7, {text}}}}}" for name, text in details.items()]
    done = suite("\n".join(["defaults: {model: model.onnx, test-model: wrong.onnx}", "cases:", *lines]))
    assert outcomes() == {"any": "expected-failure", "fits": "expected-failure", "crash": "failed", "other": "failed"}
    assert done.code == 1 and "symptom: crash" in cases()["crash"]["reason"]
    suite("cases: [{model: model.onnx, xfail: {reason: r, stage: link}}]").refuses("stage", "compile")


def test_the_command_line_chooses_backends_and_compilers(standin):
    save(ADD)
    text = "defaults: {backend: [ort, reference]}\ncases: [model.onnx]"
    assert suite(text, "--ref-backend", "ort", "--test-backend", "onnx-mlir", "--test-compiler", standin).code == 0
    assert {(case["reference"]["backend"], case["test"]["compiler"]) for case in cases().values()} == {
        ("ort", str(standin / "bin/onnx-mlir"))
    }
    assert suite(text, "--backend", "ort").code == 0 and len(cases()) == 1
    suite(text, "--backend", "orc").refuses("orc")


def test_another_wrong_sample_of_a_data_set_is_news():
    text = "(float[n] x) => (float[n] y) <float low = {-1000}, float high = {1000}> { y = Clip(x, low, high) }"
    save(text)
    for name, values in {"a": [-100, -3, -3, -3], "b": [7, 1], "c": [1, 1]}.items():
        Path("samples").mkdir(exist_ok=True)
        np.savez(f"samples/{name}.npz", x=np.float32(values))
    case, known = "cases: [{model: model.onnx, test-model: test.onnx, inputs: samples}]", ("--known", "known.json")
    save(text := text.replace("-1000", "0"), "test.onnx")
    assert suite(case, *known, "--update-known").code == suite(case, *known).code == 0
    save(text.replace("1000", "5"), "test.onnx")
    done = suite(case, *known)
    assert done.code == 1 and "now also in the input set b" in done.out
