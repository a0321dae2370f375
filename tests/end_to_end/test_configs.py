"""The shipped configs and the Jenkins job."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import ADD, EXAMPLE, ROOT, cases, need, run, save

from checkmodel import check
from checkmodel.suite.reading import suite_file
from checkmodel.suite.reading.expansion import expand


@pytest.mark.full
def test_the_jenkins_steps_give_one_report_for_three_architectures(cross_tools):
    step = {"command": [str(ROOT / "scripts/jenkins")], "env": {**os.environ, "CHECKMODEL": "checkmodel"}}
    for words in (
        ["check", "cross", "-k", "O0"],
        ["check", "quick"],
        ["merge", "--require-arch", "amd64,s390x,ppc64le"],
        ["merge"],
    ):
        assert subprocess.run([*step["command"], *words], env=step["env"]).returncode == 0
    merged = cases("check-results/merged").values()
    assert len(merged) == 9 and {(case["test"]["arch"], case["test"]["emulated"]) for case in merged} == {
        ("amd64", False),
        ("s390x", True),
        ("ppc64le", True),
    }


@pytest.mark.full
def test_the_jenkins_steps_are_red_only_for_what_the_known_file_lacks(standin):
    shutil.copy(ROOT / "configs/known.json", "known.json")

    def step(*words):
        variables = {**os.environ, "CHECKMODEL": "checkmodel", "KNOWN": "known.json"}
        return subprocess.run([ROOT / "scripts/jenkins", *words], env=variables).returncode

    # The stand-in has no Conv, so of these two cases one is unsupported.
    Path("mine.yaml").write_text(f"cases: [{EXAMPLE}, {save(ADD)}]")
    job = ["check", os.path.relpath("mine", ROOT / "configs"), "--out", "check-results/mine"]
    assert [step(*job), step("merge"), step("merge", "--update-known"), step(*job), step("merge")] == [1, 1, 0, 0, 0]


@pytest.mark.full
def test_the_jenkinsfile_is_valid_groovy():
    need(shutil.which("groovy"), "Groovy")
    Path("broken").write_text((ROOT / "configs/Jenkinsfile").read_text() + "}")
    script = (
        "args.each { f -> try { new GroovyShell().parse(new File(f).text); println 'valid' } catch (e) { "
        "println 'invalid' } }"
    )
    Path("syntax.groovy").write_text(script)
    # Debian's launcher looks only for the default Java, and any will do.
    variables = {"JAVA_HOME": str(Path(shutil.which("java") or "").resolve().parent.parent), **os.environ}
    command = ["groovy", "syntax.groovy", ROOT / "configs/Jenkinsfile", "broken"]
    done = subprocess.run(command, capture_output=True, text=True, env=variables)
    assert done.stdout.split() == ["valid", "invalid"], done.stderr


@pytest.mark.full
def test_the_shipped_configs(standin):
    assert run("suite", ROOT / "configs/quick.yaml").code == 0
    for arch in ("amd64", "s390x", "ppc64le"):
        found = expand(suite_file.load(ROOT / f"configs/{arch}.yaml"), ROOT / "configs", arch, {}, Path).tasks
        assert {task.case.backend for task in found} == {"onnx-mlir"}
    for name, architectures in (("nnpa", {"s390x"}), ("architectures", {"amd64", "s390x", "ppc64le"})):
        found = expand(suite_file.load(ROOT / f"configs/{name}.yaml"), ROOT / "configs", "amd64", {}, Path).tasks
        assert {task.label.arch for task in found} == architectures
    run("suite", ROOT / "configs/nnpa-hardware.yaml").refuses("s390x", "--test-host")
    hardware = expand(suite_file.load(ROOT / "configs/nnpa-hardware.yaml"), ROOT / "configs", "s390x", {}, Path).tasks
    assert len(hardware) > 30 and all(task.case.ref == task.case.test for task in hardware)
    without = {name: value for name, value in os.environ.items() if name != "ONNX_MLIR_HOME"}
    assert run("suite", ROOT / "configs/amd64.yaml", env=without).code == 1
    assert {case["status"] for case in cases().values()} == {"error"}


@pytest.mark.parametrize("path", sorted((ROOT / "configs/nnpa").glob("*.onnxtext")), ids=lambda path: path.stem)
def test_each_model_of_the_nnpa_suite_is_valid_and_has_work_for_nnpa(path):
    assert check(path, backend="ort", extra="--maccel=NNPA --march=z17").passed
