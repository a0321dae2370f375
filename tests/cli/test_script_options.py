"""RunONNXModel.py's options are refused with what to use in their place, and that works."""

import re
from pathlib import Path

import pytest
from helpers import call, compiles, run, save, suite

from checkmodel import UsageError, check
from checkmodel.values import options
from checkmodel.values.script_options import ADVICE

MODEL = "(float[2,3] x) => (float[2,3] y) { a = Add(x, x) b = Neg(a) y = Sub(b, x) }"


def advised(*words):
    """The options that the refusal names, with their values."""
    done = call("-m", "model.onnx", *words)
    assert done.code == 2 and len(done.err.splitlines()) == 1 and "RunONNXModel.py" in done.err
    named = re.findall(r"(--[a-z-]+)(?: ([A-Z]+|ort|debug)\b)?", done.err.partition("RunONNXModel.py")[2])
    return [word for pair in named for word in pair if word]


@pytest.mark.parametrize("name", ADVICE)
def test_each_refusal_names_options_that_exist(name):
    names = [word[2:] for word in advised(name, "x") if word.startswith("--")]
    assert names and options.BY_KEY.keys() >= {*names} and name.lstrip("-") not in options.BY_KEY


def test_a_whole_command_of_the_script_is_answered_at_once():
    done = call("-m", "model.onnx", "-c", "-O3", "--verify=onnxruntime", "--verify-all-ops")
    assert all(words in done.err for words in ("--test-compile-args FLAGS", "--ref-backend ort", "--diagnose"))


def test_keys_and_keywords_get_the_advice_in_their_own_spelling():
    with pytest.raises(UsageError, match="use ref_backend='ort' with diagnose=True"):
        check(save(MODEL), verify_all_ops=True)
    done = suite("cases:\n  - model: model.onnx\n    save-model: kept\n")
    assert done.code == 2 and "suite.yaml:3" in done.err and "`cache-test-model: DIR`" in done.err


def test_what_stands_for_print_signatures_shows_them():
    done = call("-m", save(MODEL), "--trials", 1)
    assert "--json" in advised("--print-signatures")
    assert re.search(r"input +x +float32\[2x3\]", done.out) and re.search(r"\ny +float32\[2x3\]", done.out)
    assert [port["name"] for port in (*done.json["inputs"], *done.json["outputs"])] == ["x", "y"]


@pytest.mark.full
def test_what_stands_for_verify_all_ops_finds_the_wrong_node(standin):
    words = ("-m", save(MODEL), "--trials", 1, "-t", "--standin-wrong=Neg", *advised("--verify-all-ops"))
    assert call(*words).json["diagnosis"]["culprits"][0]["nodes"] == ["b"]


@pytest.mark.full
def test_what_stands_for_save_model_and_load_model_compiles_once(standin):
    save(MODEL, "MODEL")
    rest = ("--ref-backend", "ort", "--trials", 1)
    assert call("-m", "MODEL", *advised("--save-model", "x"), *rest).code == 0
    assert len(list(Path("DIR").rglob("model.so"))) == compiles(standin) == 1
    assert call(*advised("--load-model", "x")[:4], *rest, "--cache-dir", "empty").code == 0
    assert compiles(standin) == 1


@pytest.mark.full
def test_what_stands_for_the_logs_shows_both(standin):
    Path("own.c").write_text('puts("from the code");')
    flags = ("-t", "--standin-warn --standin-c=own.c", "--ref-backend", "ort", "--trials", 1)
    assert advised("--write-compile-log") == advised("--write-runtime-log")
    done = run("-m", save(MODEL), *flags, *advised("--write-runtime-log"))
    assert "[test] Warning: the stand-in is uneasy" in done.err and "[test] from the code" in done.err
