"""Real s390x and ppc64le objects under qemu. They come from the stand-in compiler; test_real.py has onnx-mlir's."""

import csv
import json
import shutil
import subprocess
import uuid
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    ADD,
    ROOT,
    blamed,
    call,
    cases,
    codes,
    expanded,
    floats,
    marked_processes,
    parse,
    save,
    script,
    suite,
)

from checkmodel import check
from checkmodel.nnpa import dlfloat16

pytestmark = [pytest.mark.usefixtures("standin", "cross_tools", "shared_cache"), pytest.mark.full]

NNPA = "--maccel=NNPA --march=z16"
TARGETS = {"s390x": "--march=z14", "ppc64le": "--mcpu=pwr9"}
CHAIN = "(float[200] x) => (float[200] y) { a = Neg(x) b = Add(a, w) c = Mul(b, w) d = Abs(c) y = Add(d, w) }"


def chain():
    return save(CHAIN, weights={"w": floats(200)})


def with_code(statements, x=None, expected=None, flags=NNPA, **options):
    """A check of a model that runs these statements on a copy `x` of its input, of `n` floats, and gives it back."""
    x = floats(8) if x is None else x
    Path("own.c").write_text(f"x = own_copy(in); {statements}")
    model = parse("(float[n] x) => (float[n] y, float[n] z) { y = Identity(x) z = Add(x, x) }")
    del model.graph.output[1]
    golden = [x if expected is None else np.float32(expected)]
    return check(model, test=f"{flags} --standin-c=own.c", inputs=[x], golden=golden, rtol=0, atol=0, **options)


@pytest.mark.parametrize("arch", TARGETS)
def test_every_type_and_width_of_weight_crosses_over_with_dynamic_shapes(arch):
    weights = {"w": floats(300), "h": floats(601).astype("f2"), "d": floats(129).astype("f8"), "k": np.arange(200)}
    text = """(string[n] s, bool[2,2] b, float[m,300] x, int16[3] i, double[0] e) => (string[n] t, bool[2,2] c,
        float[m,300] y, int16[3] j, double[0] f, float16[601] hh, double[129] dd, int64[200] kk) { t = Identity(s)
        c = Not(b) y = Mul(x, w) j = Identity(i) f = Identity(e) hh = Identity(h) dd = Identity(d) kk = Identity(k) }"""
    inputs = [np.array(["é", "", "a b"]), np.eye(2, dtype=bool), floats(5, 300), np.int16([1, -2, 300]), np.zeros(0)]
    model = save(text, "a folder/my model.onnx", weights=weights)
    for is_cached in (False, True):
        result = check(model, test=TARGETS[arch], ref_backend="ort", inputs=inputs, rtol=0, atol=0)
        assert result.passed and result.test.cached == is_cached
    assert (result.test.arch, result.test.emulated, result.test.simulated) == (arch, True, False)
    assert "emulated" in codes(result) and f"{arch} emulated" in str(result)


@pytest.mark.parametrize("flag", ["--store-constants-to-file=false", "--standin-stray"])
def test_a_constant_that_cannot_be_swapped_is_refused(flag):
    model = save("(float[300] x) => (float[300] y) { y = Add(x, w) }", weights={"w": floats(300)})
    failure = check(model, test=f"--march=z14 {flag}").failure
    assert failure.stage == "compile" and "constant_0 cannot be given the target's byte order" in failure.message


def test_the_headline_command_runs_the_compilers_code_and_every_report_says_so():
    done = call("-m", chain(), "-r", "-O0", "-a", "--maccel=NNPA", "--html", "page", "--junit", "junit.xml")
    test = done.json["test"]
    assert (done.code, test["backend"], test["arch"]) == (0, "onnx-mlir", "s390x")
    assert test["emulated"] and test["simulated"] and 1e-4 < done.json["outputs"][0]["max_abs"] < 0.05
    for text in (done.out, Path("page/index.html").read_text(), Path("junit.xml").read_text()):
        assert "NNPA emulation: 3 of 5 nodes" in text
    assert call("-m", "model.onnx", "-a=--maccel=NNPA", "--fail-on", "simulated").code == 4
    assert check(save(ADD.replace("Add", "Sub")), extra="--maccel=NNPA").status == "inconclusive"


def test_a_device_that_gets_no_call_is_inconclusive_whatever_was_placed():
    Path("own.c").write_text("return omTensorListCreate((void *[]){view(input(in, 0))}, 1);")
    model = save(ADD.replace("{1}", "{0}"))
    for _ in range(2):  # also as a reference from the cache
        result = check(model, ref=f"{NNPA} --standin-c=own.c", test="-O0")
        assert result.status == "inconclusive" and "branch-not-reached" in codes(result)


def test_a_processor_that_llvm_would_ignore_is_refused_and_a_wrapper_may_have_any_name(standin):
    call("-m", chain(), "-t=--mcpu=pwr99").refuses("pwr99")
    wrapper = script("zdlc", f'exec {standin}/bin/onnx-mlir "$@"')
    assert check("model.onnx", extra="--maccel=NNPA", test_compiler=wrapper).test.emulated


def test_the_emulation_rounds_as_the_simulation_does():
    model = save("(float[200] x) => (float[200] y) { a = Add(x, w) y = Mul(a, w) }", weights={"w": floats(200)})
    assert check(model, ref_backend="ort", ref=NNPA, test=NNPA, test_backend="onnx-mlir", rtol=0, atol=0).passed


def test_auto_still_simulates_what_only_the_simulation_can_do(monkeypatch):
    def reason(model, flags=""):
        result = check(model, extra=f"--maccel=NNPA {flags}")
        assert (result.status, result.test.backend, result.test.emulated) == ("inconclusive", "ort", False)
        return next(notice.message for notice in result.warnings if notice.code == "backend-assumed")

    assert "leave out --threads=1" in reason(chain(), "--threads=1")
    assert "leave out --shapeInformation=x:200" in reason(chain(), "--shapeInformation=x:200")
    unknown = parse("(float[2] x) => (float[2] y) { a = Tanh(x) y = Sin(a) }")
    assert "failed to legalize operation 'onnx.Tanh'" in reason(unknown)
    assert check(chain(), extra="--maccel=NNPA --standin-run=crash").status == "test-failed"
    monkeypatch.setenv("STANDIN_WITHOUT_NNPA", "1")
    assert "built with -DONNX_MLIR_ACCELERATORS=NNPA" in reason(chain())


def test_the_instructions_convert_as_the_simulation_does_in_any_register():
    with (ROOT / "tests/nnpa/dlfloat16_vectors.csv").open() as stream:
        edges = [int(row["f32_bits"], 16) for row in csv.DictReader(stream)]
    bits = np.concatenate([edges, np.random.RandomState(0).randint(0, 2**32, 4096 - len(edges))])
    x = bits.astype(np.uint32).view(np.float32)
    registers = [(1, 2, 3, 4, 5), (17, 1, 30, 31, 16), (18, 18, 19, 0, 18), (7, 20, 7, 23, 6)]
    rounds = "".join(
        f"""for (int at = {number * 1024}; at < {number * 1024 + 1024}; at += 8) __asm__ volatile(
            "vl %%v{a},0(%0)\\n vl %%v{b},16(%0)\\n vcrnf %%v{codes},%%v{a},%%v{b},0,2\\n"
            "vclfnh %%v{high},%%v{codes},2,0\\n vclfnl %%v{low},%%v{codes},2,0\\n"
            "vst %%v{high},0(%0)\\n vst %%v{low},16(%0)" : : "a"(x + at) : "memory");"""
        for number, (codes, a, b, high, low) in enumerate(registers)
    )
    assert with_code(rounds, x, dlfloat16.decode(dlfloat16.encode(x, saturate=False))).passed


def test_an_instruction_leaves_the_other_registers_and_the_condition_code_alone():
    statements = """for (int twice = 0; twice < 2; ++twice) { int64_t kept[16], code;
        __asm__ volatile("vl %%v0,0(%1)\\n vl %%v31,16(%1)\\n lghi %%r0,7\\n lghi %%r14,9\\n cghi %%r0,8\\n"
            "vcrnf %%v2,%%v0,%%v31,0,2\\n ipm %0\\n vst %%v0,0(%1)\\n vst %%v31,16(%1)\\n stmg %%r0,%%r15,0(%2)"
            : "=&d"(code) : "a"(x), "a"(kept) : "r0", "r14", "cc", "memory");
        if (kept[0] != 7 || kept[14] != 9 || (code >> 28 & 3) != 1) abort(); }"""
    assert with_code(statements).passed


@pytest.mark.parametrize("arch", TARGETS)
def test_the_conversions_of_float16(arch):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)
    with np.errstate(all="ignore"):
        x = np.concatenate([halves, (halves[:-1] + halves[1:]) / 2, halves * np.float32(1.0003), [65519, 65520, 1e9]])
        expected = x.astype(np.float16)
    half = "float" if arch == "s390x" else "uint16_t"
    statements = f"""{half} __truncsfhf2(float); float __extendhfsf2({half});
        for (int at = 0; at < n; ++at) x[at] = __extendhfsf2(__truncsfhf2(x[at]));"""
    assert with_code(statements, np.float32(x), expected, TARGETS[arch]).passed


def test_a_float_argument_and_a_call_of_z17_reach_the_host():
    statements = """Z *z = ztensor(0, n, 0, 0, 0), *y = ztensor(0, n, 0, 0, 0);
        int zdnn_transform_ztensor(Z *, ...), zdnn_transform_origtensor(Z *, void *);
        int zdnnx_leaky_relu(Z *, void *, float, Z *);
        zdnn_transform_ztensor(z, x), zdnnx_leaky_relu(z, 0, 0.25, y), zdnn_transform_origtensor(y, x);"""
    x = np.float32([-8, 3])
    assert with_code(statements, x, [-2, 3], "--maccel=NNPA --march=z17").passed
    assert "zdnnx_leaky_relu: it needs a z17" in with_code(statements, x).failure.message


def test_a_call_beyond_a_limit_fails_the_check_although_the_code_ignores_the_status():
    statements = """Z *image = ztensor(8, 1, 40, 40, 1), *pooled = ztensor(8, 1, 2, 2, 1);
        int zdnn_maxpool2d(Z *, int64_t, int64_t, int64_t, int64_t, int64_t, Z *);
        zdnn_maxpool2d(image, 0, 2, 2, 32, 32, pooled);"""
    failure = with_code(statements).failure
    assert "zdnn_maxpool2d: its stride is 32, and the limit is 30" in failure.message and not failure.unsupported


def test_fresh_memory_is_poisoned_even_if_it_was_just_freed():
    statements = "void *volatile old = calloc(1, 16); free(old); x[0] += ((volatile float *)malloc(16))[3];"
    assert with_code(statements).outputs[0].max_abs > 1e38


@pytest.mark.parametrize(
    ("statements", "name"),
    [
        ("int zdnnx_layernorm(void); zdnnx_layernorm();", "no zdnnx_layernorm"),
        ("int OMInstrumentPoint(void); OMInstrumentPoint();", "no OMInstrumentPoint, which the compiled model calls;"),
        ('__asm__("vcnf %v1,%v2,0,1");', "instruction vcnf"),
        ('__asm__("vcrnf %v1,%v2,%v3,0,3");', "instruction vcrnf"),
        ('__asm__(".short 0xe611, 0, 0x00ff");', "instruction e6110000"),
    ],
)
def test_what_is_not_emulated_is_unsupported_by_name(statements, name):
    failure = with_code(statements, backend="onnx-mlir").failure
    assert failure.unsupported and name in failure.message


@pytest.mark.parametrize(
    ("statements", "symptom", "words"),
    [
        ("*(volatile int *)0 = 1;", "crash", "SIGSEGV"),
        ("__builtin_trap();", "crash", "illegal instruction"),
        ("exit(0);", "crash", "exited with code 0"),
        ("zdnnx_add((Z *)8, 0, 0);", "crash", "in zdnnx_add"),
        ('char junk[999] = "junk"; for (int to = 3; to < 30; ++to) write(to, junk, 999);', "crash", "nonsense"),
        ("for (;;);", "timeout", "no answer"),
        ("for (int pipe = 3; pipe < 30; ++pipe) close(pipe); for (;;);", "timeout", "no answer"),
        ('puts("wrong size"); errno = EINVAL; return 0;', "error", "wrong size"),
        ("return omTensorListCreate((void *[]){omTensorCreateUntyped(99)}, 1);", "error", "rank 99"),
    ],
)
def test_a_guest_that_misbehaves_is_a_result_and_leaves_nothing_behind(statements, symptom, words, monkeypatch):
    monkeypatch.setenv("GUEST_MARK", mark := str(uuid.uuid4()))
    result = with_code(statements, timeout=6 if symptom == "timeout" else 60)
    assert (result.status, result.failure.stage, result.failure.symptom) == ("test-failed", "run", symptom)
    assert words in result.failure.message and not result.failure.unsupported
    commands = [Path(f"/proc/{pid}/cmdline").read_bytes() for pid in marked_processes(mark)]
    assert not any(b"qemu" in command for command in commands) and not list(Path().glob("*core*"))


def test_a_fault_of_two_nodes_is_wrong_code_and_its_reproducer_passes_once_it_is_mended():
    rule = ("--trials", 1, "--atol", "1e-9", "--rtol", 0)
    done = call("-m", chain(), "-a=--maccel=NNPA --standin-chained", *rule, "--diagnose")
    (culprit,) = done.json["diagnosis"]["culprits"]
    assert (culprit["kind"], culprit["nodes"]) == ("wrong-code", ["b", "c"])
    assert culprit["flags"] == ["--maccel=NNPA", "--standin-chained"]
    again = Path(culprit["reproducer"], "run.sh")
    assert subprocess.run([again]).returncode == 1
    again.write_text(again.read_text().replace(" --standin-chained", ""))
    assert subprocess.run([again]).returncode == 0


def test_a_fault_that_a_fixed_share_would_excuse_is_found_and_kept_off_the_device():
    # 2 + 2.1 and 2 * 2.1 are 2.4% apart.
    text = "(float[8] x) => (float[8] y) { a = Mul(x, one) b = Neg(a) c = Abs(b) y = Add(c, w) }"
    model = save(text, weights={"one": np.float32([1]), "w": np.float32([2.1])})
    options = {"inputs": [np.full(8, 2, "f4")], "rtol": 0, "atol": 0.01, "reproducer": "repro"}
    result = check(model, extra="--maccel=NNPA --standin-swapped=Add", **options)
    assert blamed(result) == [({"y"}, "wrong-code")] and result.diagnosis.keep_on_cpu == ["y"]
    assert check(model, extra=f"--maccel=NNPA --standin-swapped=Add {result.diagnosis.workaround}", **options).passed


@pytest.mark.parametrize(("scale", "flags"), [(1e6, ""), (1e6, "--nnpa-disable-saturation"), (1e-6, "")])
def test_values_that_leave_the_range_are_not_blamed_on_the_compiler(scale, flags):
    text = "(float[8] x) => (float[8] y) { a = Mul(x, x) b = Neg(a) y = Mul(b, w) }"
    model = save(text, weights={"w": np.float32([scale**-1.5])})
    inputs = [floats(8, scale=scale)]
    result = check(model, extra=f"--maccel=NNPA {flags}", inputs=inputs, rtol=0.01, atol=0, diagnose=True)
    assert result.status == "mismatch" and {kind for _, kind in blamed(result)} == {"precision-loss"}


def test_values_beyond_the_range_excuse_only_the_elements_that_they_reach():
    x = floats(200)
    x[:3] = [1e30, np.nan, 1e-20]
    result = check(chain(), extra="--maccel=NNPA --standin-chained", inputs=[x], diagnose=True)
    assert blamed(result) == [({"b", "c"}, "wrong-code")]
    sound = check("model.onnx", extra="--maccel=NNPA", inputs=[x], atol="auto", diagnose=True)
    assert {kind for _, kind in blamed(sound)} == {"precision-loss"} and "DLFloat16 cannot hold" in str(sound)


@pytest.mark.parametrize(
    ("reference", "test", "kind"),
    [
        (NNPA, "-O0", "precision-loss"),
        (f"{NNPA} --standin-swapped=Mul", "-O0", "reference-wrong"),
        (NNPA, "-O0 --standin-wrong=Mul", "wrong-code"),
        (NNPA, f"{NNPA} --standin-swapped=Mul", "wrong-code"),
    ],
)
def test_the_reference_may_be_the_side_with_the_device(reference, test, kind):
    model = save("(float[70] x) => (float[70] y) { a = Neg(x) y = Mul(a, w) }", weights={"w": floats(70)})
    assert blamed(check(model, ref=reference, test=test, rtol=0, atol=1e-7, trials=1, diagnose=True)) == [({"y"}, kind)]


def test_the_measured_tolerance_passes_sound_code_and_fails_a_fault():
    sound = check(chain(), extra="--maccel=NNPA")
    first = sound.outputs[0]
    assert sound.passed and "DLFloat16" in sound.tolerance and first.max_abs < first.atol < 20 * first.max_abs
    assert check("model.onnx", extra="--maccel=NNPA --standin-swapped=Mul").status == "mismatch"


@pytest.mark.parametrize(("release", "flag"), [("", "--config-file"), ("0.4.3", "--nnpa-load-device-placement-file")])
def test_precision_loss_gets_a_cpu_set_in_the_file_that_the_release_reads(release, flag, monkeypatch):
    monkeypatch.setenv("STANDIN_RELEASE", release)
    monkeypatch.setenv("CHECKMODEL_COMPILER_ID", f"the stand-in {release}")
    text = "(float[64] x) => (float[64] y, float[64] z) { y = Mul(x, large) z = Mul(x, small) }"
    model = save(text, weights={"large": floats(64, scale=1000), "small": floats(64)})
    result = check(model, extra="--maccel=NNPA", rtol=0, atol=0.005, trials=1, reproducer="repro")
    assert blamed(result) == [({"y"}, "precision-loss")] and result.diagnosis.workaround == f"{flag}=repro/nnpa.json"
    cured = check(model, extra=f"--maccel=NNPA {result.diagnosis.workaround}", rtol=0, atol=0.005, trials=1)
    assert cured.passed and cured.test.accelerator.nodes_on == ["z"]


def test_a_suite_files_a_case_under_the_architecture_that_it_ran_on():
    case = {"model": str(chain()), "test": ["-O2", "--march=z14", "--mcpu=pwr9"]}
    assert suite(json.dumps({"cases": [case]})).code == 0
    assert [case["arch"] for case in cases().values()] == ["amd64", "s390x", "ppc64le"]

    def skips(blocks, host="amd64"):
        text = json.dumps({"cases": [{**case, "backend": "onnx-mlir", "arch": blocks}]})
        return [task.skip for task in expanded(text, host)]

    assert skips({"s390x": {"skip": "slow"}}) == [None, "slow", None]
    assert skips({"amd64": {"skip": "not here"}}) == ["not here"] * 3
    assert skips({"ppc64le": {"skip": "slow"}}, "s390x") == [None] * 3


def test_another_emulator_is_another_build(monkeypatch):
    first = check(chain(), test="--march=z14").test.identity
    (copy := Path("bin/qemu-s390x")).parent.mkdir()
    copy.write_bytes(Path(shutil.which("qemu-s390x")).read_bytes() + b"\0")
    copy.chmod(0o755)
    monkeypatch.setenv("PATH", str(copy.parent.absolute()), prepend=":")
    assert check("model.onnx", test="--march=z14").test.identity not in (None, first)
