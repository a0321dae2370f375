"""Backends that are not checkmodel's own."""

import json
import re

import pytest
from helpers import ADD, EXAMPLE, ROOT, cases, run, save, suite

from checkmodel import Device, NumberFormat, UsageError, check

FAULTY = """
import sys
import checkmodel

def misbehave(flags, place):
    if f"--raise={place}" in flags:
        raise KeyError("on purpose")
    if f"--exit={place}" in flags:
        sys.exit(0)

class Faulty(checkmodel.Backend):
    name = "faulty"

    def configure(self, model):
        misbehave(self.flags, "configure")
        if self.flags[0].startswith("--self."):
            exec(self.flags[0][2:])

    def settings(self):
        misbehave(self.flags, "settings")
        return self.flags

    def fingerprint(self, job):
        misbehave(self.flags, "fingerprint")

    def read_failure(self, failure):
        raise KeyError("even here")

    def compile(self, job):
        misbehave(self.flags, "compile")
        print("chatter")
        if self.flags[0].startswith("--then:"):
            exec(self.flags[0][7:])
        if "--interrupt" in self.flags:
            raise KeyboardInterrupt
        options = {"flags": object() if "--no-json" in self.flags else self.flags}
        return None if "--no-program" in self.flags else checkmodel.Program(__name__, options)

def load(options):
    if "--returns-nonsense" in options["flags"]:
        return lambda inputs: {"y": object()}
    if "--many-nodes" in options["flags"]:
        nodes = [f"{number:>1000}" for number in range(20_000)]
        return checkmodel.Loaded(lambda inputs: {"y": inputs["x"].numpy() + 1}, "npu", nodes, [])
    misbehave(options["flags"], "load")
    return lambda inputs: misbehave(options["flags"], "run") or {"y": inputs["x"].numpy() + 1}
"""
PLACES = {"configure": "compile", "settings": "compile", "compile": "compile", "load": "load", "run": "run"}


@pytest.fixture
def faulty(install_plugin):
    install_plugin("faulty", "faulty:Faulty", FAULTY)
    return save(ADD)


@pytest.mark.full
def test_the_plug_in_of_the_manual(install_plugin):
    manual = (ROOT / "docs/plugins.md").read_text()
    code, table = (re.search(rf"```{language}\n(.*?)```", manual, re.DOTALL)[1] for language in ("python", "toml"))
    name, target = re.search(r'"checkmodel.backends"\]\n(\S+) = "(.*)"', table).groups()
    install_plugin(name, target, code)
    assert name in run("backends").out
    words = ("-m", EXAMPLE, "--ref-backend", "ort", "--test-backend", name)
    assert run(*words, "--trials", 1, "--rtol", 1e-3, "--atol", 1e-7).code == 0
    assert run(*words, "--trials", 1).code == 1  # it declares no narrow format, so float32's rounding is all it gets
    run(*words, "-t=-O3").refuses("-O3")


@pytest.mark.parametrize("how", ["raise", "exit"])
@pytest.mark.full
def test_one_that_raises_or_exits_is_its_own_sides_failure(faulty, how):
    for place, stage in PLACES.items():
        result = check(faulty, backend="faulty", test=f"--{how}={place}")
        assert (result.status, result.failure.stage) == ("test-failed", stage)
    for place in ("configure", "fingerprint", "compile"):
        result = check(faulty, backend="faulty", ref=f"--{how}={place}", diagnose=True)
        assert result.status == "reference-failed" and result.failure.message.startswith("the faulty plug-in")


def test_none_of_that_hangs_a_suite(faulty):
    flags = ["--exit=configure", "--exit=compile", "--exit=run", "--no-program", "--no-json", "--interrupt", "-O1"]
    assert suite(f"cases: [{{model: model.onnx, backend: faulty, test: {flags}}}]", "-j", 1).code == 1
    assert [case["status"] for case in cases().values()] == [*["test-failed"] * 5, "error", "pass"]


def test_one_that_exits_when_it_is_imported(install_plugin):
    install_plugin("broken", "broken:Broken", "raise SystemExit(0)")
    run("-m", save(ADD), "--backend", "broken").refuses("did not load", "SystemExit")
    assert "did not load" in run("backends").out


def test_an_edited_plug_in_does_not_get_its_old_builds(half_device, install_plugin):
    model, sides = save(ADD.replace("Add(x, one)", "Neg(x)")), {"ref_backend": "ort", "test_backend": "standin-half"}
    assert check(model, test="--opt=none", **sides).passed
    source = (ROOT / "tests/standin/half_device.py").read_text().replace(' and "DropNeg" in self.passes', "")
    install_plugin("standin-half", "half_device:HalfDevice", source)
    assert check(model, test="--opt=none", **sides).status == "mismatch"


def test_nonsense_is_its_own_sides_failure_too_and_is_never_unsupported(faulty):
    flags = [
        "--self.arch = None",
        "--self.warnings = ['text']",
        "--self.describe_device = lambda: 'npu'",
        "--then:job.warnings = None",
        "--then:job.accelerator = checkmodel.Accelerator('npu', None, None)",
        "--then:raise checkmodel.StageFailure(b'bytes', symptom=3)",
        "--then:raise checkmodel.StageFailure('dead', 'crash', unsupported=True)",
        "--then:raise GeneratorExit",
        "--returns-nonsense",
    ]
    case = {"model": "model.onnx", "backend": "faulty", "allow-unsupported": True, "test": [[flag] for flag in flags]}
    assert suite(json.dumps({"cases": [case]})).code == 1
    assert [(case["status"], case["outcome"]) for case in cases().values()] == [("test-failed", "failed")] * len(flags)


def test_what_one_prints_stays_out_of_the_json(faulty):
    assert json.loads(run("-m", faulty, "--backend", "faulty", "--json", "-").out)["status"] == "pass"


def test_a_devices_format_has_an_epsilon_or_is_refused(faulty):
    given = [NumberFormat("float16"), NumberFormat("BFloat16", epsilon=None), NumberFormat("own", epsilon=0.25)]
    assert [Device("npu", own).number_format.epsilon for own in given] == [2**-10, 2**-7, 0.25]
    for arguments in ("'posit8'", "'int8'", "'float16', epsilon=-1"):
        device = f"checkmodel.Device('npu', checkmodel.NumberFormat({arguments}))"
        with pytest.raises(UsageError, match=r"NumberFormat '\w+' needs an epsilon"):
            check(faulty, backend="faulty", test=[f"--self.describe_device = lambda: {device}"])


def test_a_reply_of_twenty_megabytes_is_read_whole(faulty):
    result = check(faulty, backend="faulty", test="--many-nodes", timeout=30)
    assert result.passed and list(map(int, result.test.accelerator.nodes_on)) == list(range(20_000))
