"""The cache, with the stand-in for onnx-mlir as its compiler."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ADD, ROOT, codes, compiles, run, save, script

from checkmodel import check
from checkmodel.execution import own_code

pytestmark = pytest.mark.usefixtures("standin")


@pytest.mark.parametrize("changed", ["model.onnx", "standin/bin/onnx-mlir", "standin/lib/libcruntime.c"])
@pytest.mark.full
def test_the_cache_misses_after_an_edit_that_keeps_size_and_time(standin, changed):
    save(ADD)
    cached = [(result.reference.cached, result.test.cached) for result in (check("model.onnx"), check("model.onnx"))]
    assert cached == [(False, False), (True, True)]
    before = Path(changed).stat()
    Path(changed).write_bytes(
        Path(changed).read_bytes().replace(b"\x03Add", b"\x03Sub").replace(b"stand-in", b"stand_in")
    )
    os.utime(changed, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert check("model.onnx").passed and compiles(standin) == 4


@pytest.mark.full
def test_the_test_side_always_runs_and_damaged_entries_are_rebuilt(standin):
    assert check(save(ADD.replace("2,3", "200,300"))).passed  # large enough for a file of outputs
    for path in Path("cache").rglob("*"):
        if path.name in ("model.so", "outputs-0.bin"):
            path.write_bytes(bytes(path.stat().st_size))
    assert check("model.onnx").passed and compiles(standin) == 4
    assert check("model.onnx", seed=1).passed and compiles(standin) == 4


@pytest.mark.parametrize("damage", [(b'"message": "', b'"message": "AAAA'), (b"}", b"")])
def test_a_damaged_entry_of_small_outputs_is_rebuilt(damage):
    assert check(save(ADD), backend="ort").passed
    (entry,) = (path for path in Path("cache").glob("*/entries/*") if b"rejections" in path.read_bytes())
    entry.write_bytes(entry.read_bytes().replace(*damage))
    results = [check("model.onnx", backend="ort") for _ in range(2)]
    assert [(result.passed, result.reference.cached) for result in results] == [(True, False), (True, True)]


@pytest.mark.full
def test_each_side_can_keep_its_builds_in_a_folder_of_its_own(standin):
    Path("mine").mkdir()
    Path("mine/model.so").write_text("from CheckONNXModel.py")
    words = ("--cache-ref-model", "mine", "--cache-test-model", "other", "--no-cache")
    assert [run("-m", save(ADD), *words).json["test"]["cached"] for _ in range(2)] == [False, True]
    assert compiles(standin) == 2 and not Path("cache").exists() and Path("mine/model.so").exists()
    assert run("-m", "model.onnx", *words, "-t=--standin-wrong=Add").code == 1
    assert "option-unused" in run("-m", "model.onnx", *words, "--backend", "ort").warnings


@pytest.mark.full
def test_the_cache_is_bounded_and_clears_only_its_own(monkeypatch):
    monkeypatch.setenv("CHECKMODEL_MAX_CACHE_BYTES", "300K")
    model = save("(float[20000] x) => (float[20000] y) { y = Abs(x) }")
    assert all(check(model, seed=seed, trials=1, backend="ort").passed for seed in range(6))
    assert 80_000 < sum(path.stat().st_size for path in Path("cache").rglob("*") if path.is_file()) <= 300 * 1024
    assert check(model, seed=5, trials=1, backend="ort").reference.cached
    Path("cache/notes.txt").write_text("mine")
    assert "of at most 300 KiB" in run("cache").out and run("cache", "--clear").code == 0
    assert [path.name for path in Path("cache").rglob("*") if path.is_file()] == ["notes.txt"]


def break_compiler(standin):
    (standin / "bin/onnx-mlir").write_text((standin / "bin/onnx-mlir").read_text().replace('"a + b"', '"a - b"'))


def shell_wrapper(standin):
    return script("wrapper/onnx-mlir", 'exec "$ONNX_MLIR_HOME"/b?n/onnx-mlir "$@"')


def compiled_launcher(standin):
    Path("wrapper").mkdir()
    source = 'int execv(); int main(int n, char **a) { execv("standin/bin/onnx-mlir", a); }'
    subprocess.run(
        ["cc", "-w", "-std=gnu99", "-xc", "-", "-o", "wrapper/onnx-mlir"], input=source, text=True, check=True
    )
    return Path("wrapper/onnx-mlir").absolute()


@pytest.mark.parametrize("wrap", [shell_wrapper, compiled_launcher])
@pytest.mark.full
def test_nothing_from_a_compiler_behind_a_wrapper_is_kept(standin, monkeypatch, wrap):
    monkeypatch.delenv("CHECKMODEL_COMPILER_ID")
    wrapper, model = wrap(standin), save(ADD)
    as_test = {"ref_backend": "ort", "test_compiler": wrapper, "cache_test_model": "mine"}
    as_reference = {"test_backend": "ort", "ref_compiler": wrapper}
    for sides in (as_test, as_reference):
        result = check(model, **sides)
        assert result.passed and "not-saved" in codes(result) and "--compiler-id" in str(result)
    break_compiler(standin)
    assert [check(model, **sides).status for sides in (as_test, as_reference)] == ["mismatch"] * 2


def test_a_wrapper_that_the_user_vouches_for_is_cached_by_that_and_by_its_whole_version(standin, monkeypatch):
    monkeypatch.delenv("CHECKMODEL_COMPILER_ID")
    wrapper = script("wrapper/onnx-mlir", '[ "$1" = --version ] && exec cat version\nexec standin/b?n/onnx-mlir "$@"')

    def is_cached(compiler_id, second_line):
        Path("version").write_text(f"A vendor's compiler 5.0\n{second_line}\n")
        return check(save(ADD), ref_backend="ort", test_compiler=wrapper, compiler_id=compiler_id).test.cached

    runs = [("one", "LLVM 21"), ("one", "LLVM 21"), ("two", "LLVM 21"), ("two", "LLVM 22")]
    assert [is_cached(*run) for run in runs] == [False, True, False, False]


def edit(*names):
    for name in names:
        with Path("checkmodel", name).open("a") as stream:
            stream.write("# edited\n")


@pytest.mark.full
def test_only_an_edit_to_the_code_that_made_an_entry_misses_it(standin):
    shutil.copytree(ROOT / "checkmodel", "checkmodel")  # which `python -m` finds first
    words = ("-m", save(ADD), "--ref-backend", "ort", "--test-backend", "onnx-mlir")

    def cached():
        done = run(*words)
        assert done.code == 0
        return done.json["reference"]["cached"], done.json["test"]["cached"]

    assert cached() == (False, False)
    for layer in ("api", "backends/c", "checking", "cli", "diagnose", "hunt", "report", "suite"):
        edit(*(path.relative_to("checkmodel") for path in Path("checkmodel", layer).rglob("*.py")))
    assert cached() == (True, True)
    edit("backends/ort/loader.py")
    assert cached() == (False, True)
    edit("execution/worker.py")
    assert cached() == (False, False)


LOADED_FILES = """
import sys, checkmodel
from checkmodel.backends.ort import backend, loader
from checkmodel.execution import worker
from checkmodel.nnpa.simulation import simulate
print(*(module.__file__ for name, module in sys.modules.items() if name.startswith("checkmodel.")), sep="\\n")
"""


def test_a_backends_code_includes_all_that_it_imports_late_or_in_a_worker_and_its_c():
    loaded = subprocess.run([sys.executable, "-c", LOADED_FILES], capture_output=True, text=True, check=True)
    assert set(map(Path, loaded.stdout.splitlines())) <= own_code.used_by(own_code.BACKENDS / "ort")
    compiled = {path.name for path in own_code.used_by(own_code.BACKENDS / "onnx_mlir")}
    assert {"guest.c", "instructions.c", "zdnn.py"} <= compiled and "harness.c" not in compiled
