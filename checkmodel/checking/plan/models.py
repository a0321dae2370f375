"""Getting a case's models onto the disk."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from checkmodel.graph import model as model_file
from checkmodel.graph.model import Model
from checkmodel.graph.writing import write_in_memory
from checkmodel.system import hub
from checkmodel.system.files import suffix_of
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
        path = _download_model(source)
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


def _download_model(address: str) -> Path:
    if address.startswith("onnx://"):
        raise UsageError(f"{address}: ONNX's operator cases are a source for suites, not for -m")
    path = download(address)
    for location in model_file.external_locations(path) if suffix_of(path) == ".onnx" else ():
        download(address, str(folder_of(address) / location))
    return path


def _parts(address: str) -> re.Match[str]:
    parts = _HUB_ADDRESS.fullmatch(address)
    if not parts or (parts["revision"] and parts["last"]):
        raise UsageError(f"{address} is not of the form hf://owner/repo[@revision]/path")
    return parts


def download(address: str, name: str | None = None) -> Path:
    """The file at an hf:// address, or the one of that name in its repository."""
    parts = _parts(address)
    revision = unquote(parts["revision"] or parts["last"] or "") or None
    try:
        return hub.download(parts["repository"], name or parts["path"], revision, parts["kind"])
    except UsageError as error:
        raise UsageError(f"{address}: {error}") from None


def folder_of(address: str) -> Path:
    """That of the file at an hf:// address, within its repository."""
    return Path(_parts(address)["path"]).parent
