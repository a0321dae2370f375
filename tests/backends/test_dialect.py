"""Reading flags."""

import contextlib
import shlex
from pathlib import Path

import pytest
from helpers import ADD, save, soup
from hypothesis import given, settings
from hypothesis import strategies as st

from checkmodel import UsageError
from checkmodel.backends import registry
from checkmodel.backends.ort.backend import OrtBackend
from checkmodel.graph import model as model_file
from checkmodel.values import options


@settings(max_examples=300)
@given(
    soup(
        "-O2",
        "-O9",
        " ",
        "--disable",
        "--config",
        "--threads",
        "--maccel",
        "--march",
        "=",
        "NNPA",
        "z16",
        "4",
        "'",
        ",",
    )
)
def test_fuzzed_flags_are_understood_or_refused(text):
    model = model_file.load(save(ADD), Path())
    with contextlib.suppress(UsageError):
        flags = options.OPTIONS["test"].read(text)
        assert OrtBackend(flags, None, model).flags[: len(flags)] == tuple(shlex.split(text))


@pytest.mark.parametrize(
    ("backend", "flags", "level", "target", "paths"),
    [
        ("ort", "-O1 --O2 --threads=1 --threads 1", "-O2", None, []),
        ("ort", "-config-file a.json", None, None, ["a.json"]),
        ("onnx-mlir", "--O3 --march z16 --tag=1 @more -Llib", "-O3", None, ["more", "lib"]),
        ("onnx-mlir", "-Xopt -O2 --nnpa-load-device-placement-file=a.json", None, None, ["a.json"]),
        (
            "c",
            "-O2 --target ppc64el -D 1 -DA=1 -include a.h -Ilib -Wl,-T,a.h,-z,1",
            "-O2",
            "ppc64le",
            ["a.h", "lib", "a.h"],
        ),
        ("c", "-ffast-math a.h -Xclang -O1", None, None, ["a.h"]),
        ("iree", "-O1 --iree-opt-level=O2 --iree-llvmcpu-target-cpu=a.h --flagfile=a.h", "-O2", None, ["a.h"]),
    ],
)
def test_each_backend_reads_its_own(backend, flags, level, target, paths):
    Path("lib").mkdir()
    for name in ("1", "a.h"):
        Path(name).touch()
    parsed = registry.parse_flags(backend, tuple(flags.split()))
    assert (parsed.level, parsed.target, parsed.paths) == (level, target, paths)
    assert " ".join(parsed.with_paths(lambda path: path)) == flags


@pytest.mark.parametrize(
    ("backend", "flag", "opposite"),
    [
        ("c", "-ffast-math", "-fno-fast-math"),
        ("c", "-mno-fma", "-mfma"),
        ("onnx-mlir", "-march=z16", None),
        ("onnx-mlir", "-fold", "--fold=false"),
        ("ort", "--config session.a=1", "--config=session.a=0"),
    ],
)
def test_opposites(backend, flag, opposite):
    assert [item.opposite for item in registry.parse_flags(backend, tuple(flag.split()))] == [opposite]


@given(st.lists(st.sampled_from(["-O1", "--O2", "--threads=2", "-threads 3", "--disable ConvBNFusion"]), min_size=1))
def test_valid_flags_mean_what_their_last_spelling_says(flags):
    backend = OrtBackend(tuple(" ".join(flags).split()), None, model_file.load(save(ADD), Path()))
    levels, threads = ([int(flag[-1]) for flag in flags if word in flag] for word in ("-O", "threads"))
    options = backend.settings()[2]
    assert (options["level"], options["threads"]) == ([3, *levels][-1], [0, *threads][-1])
    assert options["disable"] == (["ConvBNFusion"] if "--disable ConvBNFusion" in flags else [])
