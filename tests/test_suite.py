"""Suites: their YAML, their selection and their outcomes."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from bugs import model_with
from helpers import ADD, COMMAND, ENDLESS, ROOT, cases, floats, marked_processes, run, save, save_data

from checkmodel import UsageError
from checkmodel.suite import suite_file, tasks


def suite(text, *words, path="suite.yaml"):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(text)
    return run("suite", path, *words)


def expanded(data, arch="amd64"):
    Path("suite.yaml").write_bytes(data.encode() if isinstance(data, str) else data)
    return tasks.expand(suite_file.load(Path("suite.yaml")), Path(), arch, {}, Path)


def outcomes(folder="check-results"):
    return {name: case["outcome"] for name, case in cases(folder).items()}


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


CLEAN = "defaults:\n  rtol: 1.0e-5\n  no-cache: true\ncases:\n  - model: modèle 1.onnx\n    test: -O1 --threads=1\n"


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.replace("1.0e-5", "1e-5"),
        CLEAN.replace("1.0e-5", '"0.00001"'),
        CLEAN.replace("true", "on"),
        CLEAN.replace("no-cache", "no_cache").replace("test:", "test-compile-args:"),
        CLEAN.replace("-O1 --threads=1", '"-O1 --threads=1"'),
        CLEAN.replace("-O1 --threads=1", "['-O1  --threads=1']"),
        CLEAN.replace("-O1 --threads=1", ">\n      -O1\n      --threads=1"),
        CLEAN.replace("modèle 1.onnx", "'./mod*.onnx'"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f"---\n# comment\n{CLEAN}...\n",
    ],
)
def test_yaml_as_people_type_it(data):
    save(ADD, "modèle 1.onnx")
    (clean,) = expanded(CLEAN)
    assert clean.case.rtol.default == 1e-5 and clean.case.test == ("-O1", "--threads=1")
    assert expanded(data) == [clean]


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 30))
HUNDRED = f"[{', '.join(f'--threads={n}' for n in range(100))}]"


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("cases:\n  - model: model.onnx\n    atoll: 1\n", ["suite.yaml:3", "did you mean atol"]),
        ("case: []\n", ["suite.yaml:1", "did you mean cases"]),
        ("cases:\n  - model: model.onnx\n    rtol: 1\n    rtol: 2\n", ["suite.yaml:4", "'rtol' is repeated"]),
        ("cases:\n  - {model: model.onnx, rtol: -1}\n", ["suite.yaml:2", "rtol"]),
        ("cases:\n  - {model: model.onnx, seed: [1, 2]}\n", ["seed needs one value"]),
        ("cases:\n  - {model: model.onnx, test: }\n", ["test has no value"]),
        ("cases:\n  - {model: model.onnx, test: -O1, extra: -O2}\n", ["suite.yaml:2", "exclude each other"]),
        ("cases:\n  - {model: model.onnx, backend: orth}\n", ["did you mean ort"]),
        ("cases:\n  - {model: model.onnx, xfail: true}\n", ["needs a reason"]),
        ("cases:\n  - {model: model.onnx, arch: {s390: {skip: x}}}\n", ["did you mean s390x"]),
        ("cases:\n  - model: gone/*.onnx\n", ["suite.yaml:2", "matches no model"]),
        ("cases:\n  - model: *.onnx\n", ["suite.yaml:2", "in quotes"]),
        ("cases:\n\t- model.onnx\n", ["suite.yaml:2", "not tabs"]),
        ("cases:\n  - model:\xa0model.onnx\n", ["suite.yaml:2", "no-break space"]),
        ("include: suite.yaml\n", ["include cycle"]),
        ("cases: []\n", ["selection is empty"]),
        ("host: s390x\ncases: [model.onnx]\n", ["for an s390x machine"]),
        ("cases: &c [*c]\n", ["contains itself"]),
        (BOMB, ["CHECKMODEL_MAX_YAML_VALUES"]),
        (
            f"cases:\n  - {{model: [{'model.onnx,' * 100}], ref: {HUNDRED}, test: {HUNDRED}}}\n",
            ["CHECKMODEL_MAX_CASES"],
        ),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "",
)
def test_a_bad_config_gets_one_line(text, named):
    save(ADD)
    suite(text).refuses(*named)


def test_a_file_in_another_encoding_is_refused():
    with pytest.raises(UsageError, match=r"suite\.yaml:5: this is not UTF-8"):
        expanded(CLEAN.encode("cp1252"))


def test_layers_of_settings():
    save(ADD, "sub/m.onnx")
    Path("common.yaml").write_text("defaults: {seed: 7, test: -O2, atol: {y: 0.5}}\n")
    Path("sub/more.yaml").write_text("defaults: {seed: 8}\ncases: [m.onnx]\n")
    text = """
include: [common.yaml, sub/more.yaml]
defaults: {atol: 0.25, arch: {s390x: {rtol: 0.125}}}
cases:
  - {model: sub/m.onnx, name: own, extra: --config-file=nnpa.json}
  - {model: sub/m.onnx, name: cross, backend: c, test: [--target=s390x, -O1]}
"""
    included, own, cross, native = (task.case for task in expanded(text))
    assert (included.model, included.seed, included.test, included.atol.default, included.atol.by_name) == (
        Path("sub/m.onnx"),
        8,
        ("-O2",),
        0.25,
        {"y": 0.5},
    )
    assert (own.seed, own.test, own.extra) == (7, None, ("--config-file=nnpa.json",))
    assert (cross.rtol.default, native.rtol.default, expanded(text, "s390x")[1].case.rtol.default) == (
        0.125,
        None,
        0.125,
    )


def test_folders_in_onnxs_layout_check_every_data_set():
    x = floats(2, 3)
    for name, second in (("good", x + 1), ("bad", x)):
        save(ADD, f"zoo/{name}/model.onnx")
        save_data(f"zoo/{name}/test_data_set_0", [x], [x + 1])
        save_data(f"zoo/{name}/test_data_set_1", [x], [second])
    assert suite("defaults: {ref: -O0}\ncases: [zoo/*]\n").code == 1
    assert outcomes() == {"zoo/bad": "failed", "zoo/good": "passed"}
    assert [output["passed"] for output in cases()["zoo/bad"]["outputs"]] == [True, False]


def test_all_of_onnxs_operator_cases_run_and_are_counted_apart():
    assert run("suite", ROOT / "configs/operators.yaml", "-l", "error").code == 1
    found = outcomes()
    assert len(found) > 2000 and list(found.values()).count("passed") > 1700
    assert {found[name] for name in ("test_add", "test_identity_sequence", "test_cast_FLOAT_to_BFLOAT16")} <= {
        "passed",
        "allowed-unsupported",
    }
    assert found["test_training_dropout"] == "failed" and "allowed-unsupported" in found.values()
    assert not [name for name, case in cases().items() if case["status"] == "error"]
    listed = suite("cases:\n  - {model: 'onnx://top_k*', exclude: '*same*'}\n", "--list").out.split()
    assert "test_top_k" in listed and all(name.startswith("test_top_k") and "same" not in name for name in listed)


def test_shards_are_complete_and_stable_and_k_selects():
    for number in range(30):
        save(ADD, f"m{number}.onnx")
    everything = suite("cases: [{model: '*.onnx', test: [-O1, -O2]}]", "--list").out.splitlines()
    shards = [run("suite", "suite.yaml", "--list", "--shard", f"{index}/3").out.splitlines() for index in (1, 2, 3)]
    assert sorted(name for shard in shards for name in shard) == sorted(everything) and all(shards)
    save(ADD, "a-new-one.onnx")
    assert [
        name for name in run("suite", "suite.yaml", "--list", "--shard", "2/3").out.splitlines() if "new" not in name
    ] == shards[1]
    assert run("suite", "suite.yaml", "--list", "-k", "m7.onnx [-O2]").out == "m7.onnx [-O2]\n"
    run("suite", "suite.yaml", "-k", "nothing").refuses("-k nothing")
    run("suite", "suite.yaml", "--shard", "0/3").refuses("--shard")


def test_failures_are_diagnosed_as_they_occur_and_only_they_are_rerun():
    save(ADD, "good.onnx")
    save(model_with("relu-clip"), "bad.onnx")
    first = suite("cases: [good.onnx, bad.onnx]", "--diagnose")
    assert first.code == 1 and "FuseReluClip" in first.out
    assert cases()["bad.onnx"]["diagnosis"]["culprits"][0]["reproducer"].startswith(
        "check-results/reproducers/bad-onnx"
    )
    shutil.copy("good.onnx", "bad.onnx")
    again = run("suite", "suite.yaml", "--rerun-failed")
    assert (
        again.code == 0
        and "good.onnx" not in again.out
        and set(outcomes().values()) == {"passed"}
        and len(outcomes()) == 2
    )


def test_diagnosed_cases_share_their_workers(tmp_path):
    save(model_with("layer-norm"))
    Path("suite.yaml").write_text(
        json.dumps({"cases": [{"model": "model.onnx", "name": f"seed-{seed}", "seed": seed} for seed in range(12)]})
    )
    marker = f"marked-{tmp_path}"
    command, environment = [*COMMAND, "suite", "suite.yaml", "-j", "1", "--diagnose"], {**os.environ, "MARK": marker}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
        counts = [len(marked_processes(marker)) for line in process.stdout if b"wrong-code" in line]
    assert len(counts) == 12
    assert 4 <= max(counts) <= 6  # the coordinator, its guard, and one or two workers of each kind


@pytest.mark.parametrize(
    ("before", "after", "edited"),
    [
        ("xfail: known", "seed: 42", False),
        ("atol: 100", "atol: 0.01", False),
        ("test: -O0", "test: -O1", False),
        ("seed: 42", "seed: 42", True),
    ],
)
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
    assert run("report", "check-results", "--out", "merged").code == 1


def test_the_shipped_configs(standin):
    assert run("suite", ROOT / "configs/quick.yaml").code == 0
    for arch in ("amd64", "s390x", "ppc64le"):
        found = tasks.expand(suite_file.load(ROOT / f"configs/{arch}.yaml"), ROOT / "configs", arch, {}, Path)
        assert {task.case.backend for task in found} == {"onnx-mlir"}
    without = {name: value for name, value in os.environ.items() if name != "ONNX_MLIR_HOME"}
    assert run("suite", ROOT / "configs/amd64.yaml", env=without).code == 1
    assert {case["status"] for case in cases().values()} == {"error"}
