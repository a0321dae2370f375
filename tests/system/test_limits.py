"""Inputs that are too large for the machine."""

import os
import resource
import shutil
import struct
import zipfile
from pathlib import Path

import pytest
from helpers import ADD, run, save
from numpy.lib import format as npy_format


def capped(*words):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    return run(*words, preexec_fn=cap, env={**os.environ, "OPENBLAS_NUM_THREADS": "1"})


def test_a_terabyte_input_is_refused_and_the_limit_can_be_moved(monkeypatch):
    capped("-m", save("(float[1000000,250000] x) => (y) { y = Relu(x) }")).refuses("'x'", "CHECKMODEL_MAX_INPUT_BYTES")
    monkeypatch.setenv("CHECKMODEL_MAX_INPUT_BYTES", "10")
    run("-m", save(ADD)).refuses("limit of 10 bytes")


def test_headers_that_lie_are_refused():
    with Path("lie.npy").open("wb") as stream:
        npy_format.write_array_header_1_0(stream, {"descr": "<f4", "fortran_order": False, "shape": (2**38,)})
    capped("compare", "lie.npy", "lie.npy").refuses("lie.npy", "header promises")
    Path("lie.pb").write_bytes(b"\x08\x80\x80\x80\x80\x80\x08\x10\x01\x4a\x04" + struct.pack("<f", 1))
    capped("compare", "lie.pb", "lie.pb").refuses("lie.pb", "holds 4")


@pytest.mark.full
def test_an_archive_that_expands_without_end_is_refused():
    with (
        zipfile.ZipFile("bomb.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("x.npy", "w", force_zip64=True) as stream,
    ):
        npy_format.write_array_header_1_0(stream, {"descr": "<f4", "fortran_order": False, "shape": (300 * 2**20,)})
        for _ in range(1200):
            stream.write(bytes(2**20))
    shutil.copy("bomb.npz", "other.npz")
    capped("compare", "bomb.npz", "other.npz").refuses("bomb.npz", "CHECKMODEL_MAX_UNPACKED_BYTES")


def test_a_model_that_needs_too_much_memory_is_reported_as_that():
    done = capped("-m", save("(float[1] x) => (y) <int64[1] s = {2000000000}> { y = Expand(x, s) }"))
    assert done.code == 5 and "out of memory" in done.json["failure"]["message"]
