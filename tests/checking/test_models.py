"""Addresses on Hugging Face, against a stand-in for its client. test_trained.py uses the real one."""

import sys
from types import SimpleNamespace

import pytest
from helpers import ADD, save

from checkmodel import check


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
def test_addresses(monkeypatch, address, revision, kind):
    asked = []

    def download(repository, name, revision, repo_type):
        asked.append((repository, name, revision, repo_type))
        return save(ADD).absolute()

    monkeypatch.setitem(sys.modules, "huggingface_hub", SimpleNamespace(hf_hub_download=download))
    monkeypatch.setitem(sys.modules, "huggingface_hub.utils", SimpleNamespace(disable_progress_bars=lambda: None))
    assert check(address).passed and asked == [("me/net", "onnx/m.onnx", revision, kind)]
