"""Guard pages, poison and changed inputs: on the stand-in for onnx-mlir, and on the real c backend."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import ADD, blamed, call, cases, codes, compiles, floats, need, parse, save, script, suite

from checkmodel import CheckFailed, Session, UsageError, check
from checkmodel.values.memory import MemoryFault

DOUBLE = "(float[n] x) => (float[n] y) { y = Add(x, x) }"
X = floats(7)
PAST_THE_INPUT = "((volatile float *)x)[n + 2];"
OWN_BLOCK = "volatile char *block = malloc(40);"
S390X, PPC64LE = "--march=z16", "--mcpu=pwr9"


def running(statements, flags="-O1"):
    """Flags with which the stand-in first runs these statements on its input `x`, of `n` floats."""
    Path("own.c").write_text(statements)
    return f"{flags} --standin-c={Path('own.c').absolute()}"


def checked(statements, flags="-O1", x=X, **options):
    return check(parse(DOUBLE), test=running(statements, flags), inputs=[x], golden=[x + x], **options)


@pytest.mark.parametrize(
    ("statements", "fault"),
    [
        (PAST_THE_INPUT, MemoryFault("read", "input", "x", 28, "after", 12)),
        ("((volatile float *)x)[-3];", MemoryFault("read", "input", "x", 28, "before", 12)),
        # The furthest access counts, and not the first.
        (f"{OWN_BLOCK} block[50]; block[127];", MemoryFault("read", "internal", None, 40, "after", 88)),
        (f"{OWN_BLOCK} block[-16] = 1;", MemoryFault("write", "internal", None, 40, "before", 16)),
        # Short of the guard, which alignment keeps 8 bytes away.
        (f"{OWN_BLOCK} block[42] = 1;", MemoryFault("write", "internal", None, 40, "after", 3)),
        (f"{PAST_THE_INPUT} x[n] = 0;", MemoryFault("write", "input", "x", 28, "after", 4)),
    ],
)
def test_an_access_out_of_bounds_is_told_with_its_buffer_and_distance(standin, statements, fault):
    result = checked(statements, check_memory=True)
    assert (result.status, result.failure.symptom, result.failure.memory) == ("test-failed", "memory", fault)
    assert f"{fault.summary}, by up to {fault.distance} bytes; it has {fault.size} bytes" in str(result)


def test_an_output_is_named_and_a_loop_that_runs_away_is_still_a_memory_fault(standin):
    returned = "Tensor *y = like(input(in, 0)); ((char *)y->data)[79] = 0; return omTensorListCreate(&y, 1);"
    assert checked(returned, check_memory=True).failure.memory == MemoryFault("write", "output", "y", 57, "after", 23)
    endless = checked(f"{OWN_BLOCK} for (;;) *block++ = 0;", check_memory=True).failure
    assert endless.message.startswith("a write past the end of an internal buffer, by at least ")
    assert checked("*(volatile int *)0 = 1;", check_memory=True).failure.symptom == "crash"


def test_sound_code_passes_with_every_allocator_threads_views_and_empty_inputs(standin):
    statements = """
        #include <pthread.h>
        void *churn(void *_) { for (int at = 1; at < 200; ++at) free(memset(malloc(at), 0, at)); return 0; }
        pthread_t threads[4];
        for (int at = 0; at < 4; ++at) pthread_create(threads + at, 0, churn, 0);
        for (int at = 0; at < 4; ++at) pthread_join(threads[at], 0);
        char *grown = realloc(strcpy(calloc(3, 1), "ab"), 5000), *aligned = aligned_alloc(256, 256);
        if (strcmp(grown, "ab") || (long)aligned % 256) abort();
        grown[4999] = aligned[255] = 0, free(grown), free(aligned), free(malloc(0));
    """
    model = parse("(float[n] x) => (float[n] y, float[n] z) { y = Identity(x) z = Add(x, x) }")
    with Session(model, test=running(statements), ref_backend="ort", check_memory=True) as session:
        result = session.check(inputs=[{"x": X}, {"x": X[:0]}, {"x": floats(1024)}])
    assert result.passed and (result.reference.guards, result.test.guards) == (None, "all")


def test_an_empty_input_has_no_byte_to_read(standin):
    fault = checked("*(volatile float *)x;", x=X[:0], check_memory=True).failure.memory
    assert fault == MemoryFault("read", "input", "x", 0, "after", 4)


def test_more_blocks_than_can_be_mapped_is_a_warning_and_no_failure(standin):
    result = checked("for (int at = 0; at < 40000; ++at) *(volatile char *)malloc(1) = 0;", check_memory=True)
    assert result.passed and "not-guarded" in codes(result)


def test_thorough_guards_the_inputs_alone_and_a_session_builds_once_for_all_kinds_of_check(standin):
    flags = running(f"{OWN_BLOCK} block[48]; if (n == 3) x[n] = 0;")
    with Session(parse(DOUBLE), test=flags, ref_backend="ort") as session:
        assert session.check(inputs=[X]).passed
        assert session.check(inputs=[X], thorough=True, trials=1).test.guards == "inputs"
        assert session.check(inputs=[X], thorough=True, trials=1).passed
        assert session.check(inputs=[X[:3]], thorough=True, trials=1).failure.memory.buffer == "input"
        assert session.check(inputs=[X], check_memory=True, n_iteration=2).failure.memory.buffer == "internal"
    assert compiles(standin) == 1


def test_every_set_is_guarded_and_cached_outputs_do_not_stand_in_for_a_guarded_reference(standin):
    words = ("-m", save(DOUBLE), "-r", running(f"if (n == 7) {PAST_THE_INPUT}"), "--test-backend", "ort", "--trials", 3)
    assert call(*words).code == 0
    done = call(*words, "--check-memory")
    assert (done.code, done.json["failure"]["side"]) == (5, "reference") and done.json["failure"]["trial"] > 0
    assert done.json["failure"]["memory"]["name"] == "x" and "--check-memory" in done.json["command"]


def test_each_end_has_its_own_state_and_a_timing_has_no_guards(standin):
    flags = running("static int runs; if (++runs > 3) abort();")
    assert check(parse(DOUBLE), test=flags, ref_backend="ort", trials=3, check_memory=True).passed
    result = check(parse(DOUBLE), test=flags, ref_backend="ort", trials=1, check_memory=True, n_iteration=3)
    assert result.passed and result.test.timing.runs == 3


def test_the_option_needs_a_side_that_can_be_guarded(standin, monkeypatch):
    call("-m", save(ADD), "--backend", "ort", "--check-memory").refuses("--check-memory", "neither side")
    assert "not-guarded" in codes(check("model.onnx", test_backend="ort", trials=1, check_memory=True))
    monkeypatch.setenv("STANDIN_CC", str(script("hidden/cc", f'PATH="{os.environ["PATH"]}" exec cc "$@"')))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent))
    monkeypatch.delenv("CC", raising=False)
    with pytest.raises(UsageError, match="need a C compiler"):
        check("model.onnx", check_memory=True)
    result = check("model.onnx", ref_backend="ort", thorough=True, trials=1)
    assert result.passed and result.test.guards is None


@pytest.mark.parametrize("options", [{}, {"check_memory": True}])
def test_a_changed_input_fails_and_fresh_memory_is_poisoned(standin, options):
    changed = checked("x[5] = x[2] = 0;", **options).failure
    assert changed.message == "a write into the input 'x': the run changed 2 of 7 elements, the first at [2]"
    reused = (
        "free(memset(malloc(32), 0, 32)); float junk = ((volatile float *)malloc(32))[5]; own_copy(in)[0] += junk / 4;"
    )
    assert checked(reused, **options).outputs[0].max_abs > 1e38


SPOILER = """
import checkmodel

class Spoiler(checkmodel.Backend):
    name, levels = "spoiler", ()
    def configure(self, model): pass
    def compile(self, job): return checkmodel.Program(__name__)

def load(options):
    def run(inputs):
        x = inputs["x"].numpy()
        x += 1
        return {"y": x}
    return run
"""


def test_any_backend_that_works_in_its_input_fails_even_as_the_judge_of_inputs(install_plugin):
    install_plugin("spoiler", "spoiler:Spoiler", SPOILER)
    for side, code in (("test", 3), ("ref", 5)):
        done = call("-m", save(ADD), "--backend", "ort", f"--{side}-backend", "spoiler")
        assert (done.code, done.json["failure"]["memory"]["place"]) == (code, "inside")
    with Session("model.onnx", ref_backend="ort", test_backend="spoiler") as session, pytest.raises(CheckFailed):
        session.run([x := np.zeros((2, 3), np.float32)])
    assert not x.any()


def test_a_known_fault_stays_known_at_other_sizes_and_a_rerun_heeds_the_key(standin):
    text = f"cases: [{{model: {save(DOUBLE)}, name: a, ref-backend: ort, trials: 1, test: {running(PAST_THE_INPUT)}"
    assert suite(text + "}]").code == 0
    assert suite(text + ", check-memory: true}]", "--rerun-failed").code == 1
    assert cases()["a"]["failure"]["symptom"] == "memory"
    suite(text + ", check-memory: true}]", "--known", "known.json", "--update-known")
    assert "test run memory: a read past the end of the input 'x'" in Path("known.json").read_text()
    assert suite(text + ", check-memory: true, shape-info: 'n:2000'}]", "--known", "known.json").code == 0


@pytest.mark.full
@pytest.mark.parametrize("flags", [S390X, PPC64LE])
def test_under_qemu(standin, cross_tools, flags):
    statements = f"{OWN_BLOCK} if (n == 1) x[n + 4] = 0; if (n == 2) block[-32]; if (n == 3) x[1] = 0;"
    with Session(parse(DOUBLE), test=running(statements, flags), ref_backend="ort") as session:
        results = [session.check(inputs=[floats(n)], check_memory=n != 3) for n in (1, 2, 3, 4)]
    assert [result.failure and result.failure.memory for result in results] == [
        MemoryFault("write", "input", "x", 4, "after", 20),
        MemoryFault("read", "internal", None, 40, "before", 32),
        MemoryFault("write", "input", "x", 12, "inside", 0),
        None,
    ]
    assert results[-1].passed and results[-1].test.emulated


@pytest.mark.full
def test_what_zdnn_is_told_to_touch_is_guarded_too(standin, cross_tools):
    statements = """int zdnn_transform_ztensor(Z *, ...);
        if (n == 3) zdnn_transform_ztensor(ztensor(0, n + 5, 0, 0, 0), x);"""
    with Session(parse(DOUBLE), test=running(statements, "--maccel=NNPA --march=z16"), ref_backend="ort") as session:
        sound, faulty = (session.check(inputs=[floats(n)], check_memory=True) for n in (8, 3))
    assert sound.passed and faulty.failure.memory == MemoryFault("read", "input", "x", 12, "after", 20)


def faulty_cc(statements, real="cc"):
    """A C compiler that puts these statements at the start of the model."""
    need(importlib.util.find_spec("emx_onnx_cgen") and shutil.which(real), f"the c extra and {real}")
    Path("fault.txt").write_text(statements + "\n")
    return script(
        "faulty-cc",
        f"""for word; do case $word in *model.c)
            sed "/^void model(.*{{$/r {Path("fault.txt").absolute()}" "$word" > "$word.c"
            word=$word.c;; esac; shift; set -- "$@" "$word"; done
        exec {real} "$@" """,
    )


SINE = "(float[7] x) => (float[7] y) { y = Sin(x) }"
CHOSEN_FAULT = """switch ((int)x[0]) {
    case 1: ((volatile float *)x)[8]; break;
    case 2: y[-2] = 0; break;
    case 3: ((volatile char *)malloc(32))[47] = 0; break;
    case 4: ((volatile float *)x)[6] = 0; break;
    case 5: if (((volatile float *)malloc(32))[5] > 1e38) return;
}"""


@pytest.mark.full
@pytest.mark.parametrize(
    ("flags", "real"), [("-O2 -std=c11 -include math.h", "cc"), ("-O2 --target=s390x", "s390x-linux-gnu-gcc")]
)
def test_the_c_backend(cross_tools, flags, real):
    compiler = faulty_cc(f"{{ extern void *malloc(size_t); {CHOSEN_FAULT} }}", real)
    with Session(parse(SINE), test=flags, ref_backend="ort", test_backend="c", test_compiler=compiler) as session:
        sound, *faulty, poisoned = (
            session.check(inputs=[X / 9 + np.float32(case + 0.5)], check_memory=case < 4) for case in range(6)
        )
    assert [result.failure.memory for result in faulty] == [
        MemoryFault("read", "input", "x", 28, "after", 8),
        MemoryFault("write", "output", "y", 28, "before", 8),
        MemoryFault("write", "internal", None, 32, "after", 16),
        MemoryFault("write", "input", "x", 28, "inside", 0),
    ]
    assert (sound.status, poisoned.status) == ("pass", "mismatch")


@pytest.mark.full
@pytest.mark.parametrize(
    ("fault", "options", "words"),
    [("overread", {"thorough": True}, "a read past the end of the input"), ("overwrite", {}, "a write into the input")],
)
def test_a_diagnosis_gives_the_kind_the_node_the_flags_and_a_reproducer(standin, fault, options, words):
    model = parse("(float[7] x) => (float[7] y) { a = Abs(x) y = Neg(a) }")
    flags = f"--standin-op=Neg --standin-run={fault}"
    result = check(model, test=flags, ref_backend="ort", trials=1, reproducer="repro", **options)
    assert blamed(result) == [({"y"}, "memory")] and result.diagnosis.culprits[0].flags == [f"--standin-run={fault}"]
    again = subprocess.run(["repro/1/run.sh"], capture_output=True, text=True)
    assert again.returncode == 3 and words in again.stdout
