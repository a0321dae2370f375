"""Getting a case's models onto the disk."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from checkmodel.graph import model as model_file
from checkmodel.graph.model import Model
from checkmodel.graph.writing import write_in_memory
from checkmodel.system.files import suffix_of
from checkmodel.system.packages import install_hint
from checkmodel.tensors import layout
from checkmodel.values.case import label_of
from checkmodel.values.errors import UsageError
from checkmodel.values.text import listing

# The hub's own form has the revision after the repository. It may also come last.
_HUB_ADDRESS = re.compile(
    r"hf://(?:(?P<kind>model|dataset|space)s/)?(?P<repository>[^/@]+/[^/@]+)"
    r"(?:@(?P<revision>refs/(?:pr|convert)/[^/]+|[^/]+))?/(?P<path>[^@]+)(?:@(?P<last>.+))?"
)


def open_model(source: Any, scratch: Path) -> Model:
    label = label_of(source)
    if isinstance(source, str):
        path = _download(source)
    elif isinstance(source, Path):
        path = _only_model(source) if source.is_dir() else source
    else:
        write_in_memory(source, path := scratch / "model.onnx")
    return model_file.load(path, scratch, label)


def _only_model(folder: Path) -> Path:
    models = layout.models_in(folder)
    if len(models) != 1:
        found = f"several: {listing(model.name for model in models)}" if models else "none"
        raise UsageError(f"model {folder} is a folder, which must hold one model, and it holds {found}")
    return models[0]


def _download(address: str) -> Path:
    parts = _HUB_ADDRESS.fullmatch(address)
    if address.startswith("onnx://"):
        raise UsageError(f"{address}: ONNX's operator cases are a source for suites, not for -m")
    if not parts or (parts["revision"] and parts["last"]):
        raise UsageError(f"{address} is not of the form hf://owner/repo[@revision]/path")
    try:
        from huggingface_hub import hf_hub_download
        from huggingface_hub.utils import disable_progress_bars  # type: ignore[attr-defined,unused-ignore]
    except ImportError:
        raise UsageError(f"{address} needs huggingface_hub: {install_hint('hf')}") from None
    disable_progress_bars()
    revision = unquote(parts["revision"] or parts["last"] or "") or None

    def fetch(name: str) -> Path:
        try:
            return Path(hf_hub_download(parts["repository"], name, revision=revision, repo_type=parts["kind"]))
        except Exception as error:  # the hub's errors and its HTTP client's share no base class
            cause = " ".join(str(error).split())[:200]
            raise UsageError(f"{address}: cannot download {name}: {type(error).__name__}: {cause}") from None

    path = fetch(parts["path"])
    for location in model_file.external_locations(path) if suffix_of(path) == ".onnx" else ():
        fetch(str(Path(parts["path"]).parent / location))
    return path
