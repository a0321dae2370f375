"""The installed package."""

import subprocess
import sys
from pathlib import Path

import pytest
from helpers import EXAMPLE, ROOT, run

pytestmark = pytest.mark.full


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
        assert run("hunt", "--backend", "ort", "--replay", "3", command=["venv/bin/checkmodel"]).code == 0
        run("-m", EXAMPLE, "--backend", "iree", command=["venv/bin/checkmodel"]).refuses("[iree]")
        subprocess.run(["venv/bin/pip", "uninstall", "--quiet", "--yes", "onnx-checkmodel"], check=True)
