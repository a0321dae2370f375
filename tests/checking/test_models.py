"""Addresses on Hugging Face, against stand-ins for its client and its server. test_trained.py uses the real ones."""

import importlib.util
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from helpers import ADD, ROOT, need, parse, save

from checkmodel import UsageError, check
from checkmodel.system import probes

CLIENT = """
import json, pathlib

def hf_hub_download(repo_id, filename, revision, repo_type):
    if filename == "absent.onnx":
        raise LookupError("no such\\nfile")
    pathlib.Path("asked").write_text(json.dumps([repo_id, filename, revision, repo_type]))
    return "model.onnx"
"""


@pytest.fixture
def standin_client(monkeypatch):
    save(ADD)
    Path("site").mkdir()
    Path("site/huggingface_hub.py").write_text(CLIENT)
    monkeypatch.syspath_prepend(Path("site").absolute())
    yield
    probes.forget()


@pytest.mark.parametrize(
    ("address", "revision", "kind"),
    [
        ("hf://me/net/onnx/m.onnx", None, None),
        ("hf://me/net/onnx/m.onnx@v1", "v1", None),
        ("hf://me/net@v1/onnx/m.onnx", "v1", None),
        ("hf://models/me/net@refs/pr/3/onnx/m.onnx", "refs/pr/3", "model"),
        ("hf://datasets/me/net@my%2Fbranch/onnx/m.onnx", "my/branch", "dataset"),
    ],
)
def test_addresses(standin_client, address, revision, kind):
    assert check(address).passed
    assert json.loads(Path("asked").read_text()) == ["me/net", "onnx/m.onnx", revision, kind]


def test_a_download_that_fails_is_one_line(standin_client):
    with pytest.raises(UsageError, match=r"^hf://me/net/absent\.onnx: cannot download .*: LookupError: no such file$"):
        check("hf://me/net/absent.onnx")


@pytest.fixture
def requests(monkeypatch, tmp_path):
    """The paths and user agents that a stand-in for the hub gets. It answers each with a model."""
    need(importlib.util.find_spec("huggingface_hub"), "the hf extra")
    model, seen = parse(ADD).SerializeToString(), []

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            seen.append((self.path, self.headers["User-Agent"]))
            self.send_response(200)
            for name, value in {"X-Repo-Commit": "a" * 40, "ETag": "b" * 40, "Content-Length": len(model)}.items():
                self.send_header(name, value)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(model)

    for name in [name for name in os.environ if name.startswith(("HF_", "DO_NOT_TRACK", "DISABLE_TELEMETRY"))]:
        monkeypatch.delenv(name)
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield seen
        server.shutdown()


USERS_PROGRAM = f"""
import os, sys
from huggingface_hub import constants, utils
import checkmodel

assert checkmodel.check("hf://me/net/m.onnx", backend="ort").passed
sys.path.append({str(ROOT / "scripts")!r})
import get_models, pathlib
get_models.get("minilm", pathlib.Path("models"))
assert not constants.HF_HUB_DISABLE_TELEMETRY and not utils.are_progress_bars_disabled()
assert "HF_HUB_DISABLE_TELEMETRY" not in os.environ
"""


@pytest.mark.full
def test_a_download_reports_nothing_and_leaves_the_users_own_client_as_it_was(requests):
    subprocess.run([sys.executable, "-c", USERS_PROGRAM], check=True)
    assert {path.partition("/resolve/")[0] for path, _ in requests} == {"/me/net", "/Xenova/all-MiniLM-L6-v2"}
    assert not any("torch" in agent or "agent/" in agent for _, agent in requests)
