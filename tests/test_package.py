"""The installed package and its Python API."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from bugs import model_with
from helpers import ADD, EXAMPLE, ROOT, floats, parse, run

import checkmodel
from checkmodel.system.limits import Limit
from checkmodel.values import options
from checkmodel.values.case import WARNING_CODES


def test_installed_from_a_wheel_and_from_git_it_runs_the_main_job(sources, wheel):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init"], ["add", "checkmodel", "*.toml", "*.md", "LICENSE"], ["commit", "-m", "test"]):
        subprocess.run(["git", *identity, "-C", sources, *words], check=True, capture_output=True)
    subprocess.run([sys.executable, "-m", "venv", "venv"], check=True)
    for source in (wheel, f"git+file://{sources}"):
        subprocess.run(
            ["venv/bin/pip", "install", "--quiet", "--no-compile", "-c", ROOT / "constraints.txt", source], check=True
        )
        done = run(
            "-m",
            EXAMPLE,
            "-r",
            "-O0",
            "-a",
            "--maccel=NNPA",
            "--atol",
            "1e-5",
            "--html",
            "html",
            command=["venv/bin/checkmodel"],
        )
        assert done.code == 0 and list(Path("venv").rglob("harness.c"))
        run("-m", EXAMPLE, "--backend", "iree", command=["venv/bin/checkmodel"]).refuses("[iree]")
        subprocess.run(["venv/bin/pip", "uninstall", "--quiet", "--yes", "onnx-checkmodel"], check=True)


def test_check_is_silent_and_writes_only_to_the_cache(capfd):
    model = onnx.load(EXAMPLE)
    before = model.SerializeToString()
    result = checkmodel.check(model, ref="-O0", extra="--maccel=NNPA", atol=1e-5)
    assert result.passed and result.status == "pass" and result.outputs[0].name == "logits"
    assert result.raise_for_status() is None and model.SerializeToString() == before
    assert capfd.readouterr() == ("", "") and [path.name for path in Path().iterdir() if path.name[0] != "."] == [
        "cache"
    ]


def test_a_failed_result_is_false_and_raises_its_report():
    result = checkmodel.check(model_with("layer-norm"), json="result.json")
    assert not result and Path("result.json").exists()
    with pytest.raises(AssertionError, match=r"(?s)worst at.*MISMATCH"):
        result.raise_for_status()


def test_an_exporters_test_is_one_line():
    x = floats(2, 3)
    checkmodel.check(parse(ADD), inputs={"x": x}, golden={"y": x + 1}).raise_for_status()
    assert checkmodel.check(parse(ADD), inputs=x, golden=np.asarray(x)).status == "mismatch"


def test_bad_arguments_raise():
    with pytest.raises(checkmodel.UsageError, match="did you mean atol"):
        checkmodel.check(EXAMPLE, atoll=1)
    with pytest.raises(checkmodel.UsageError, match="rtol"):
        checkmodel.assert_close(1.0, 1.0, rtol=-1)
    assert all(hasattr(checkmodel, name) for name in checkmodel.__all__)


def test_the_manual_names_every_option_warning_and_limit_and_its_links_lead_somewhere():
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    manual = "\n".join(page.read_text() for page in pages)
    limits = [limit.variable for limit in vars(checkmodel.system.limits).values() if isinstance(limit, Limit)]
    assert [
        name
        for name in (*(option.long for option in options.OPTIONS.values()), *WARNING_CODES, *limits)
        if name not in manual
    ] == []
    links = [page.parent / target for page in pages for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert links and [link for link in links if not link.exists()] == []
