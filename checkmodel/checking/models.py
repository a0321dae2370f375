"""Getting a case's models onto the disk."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from checkmodel.backends.api import install_hint
from checkmodel.graph import model as model_file
from checkmodel.graph.model import Model
from checkmodel.graph.writing import write_in_memory
from checkmodel.values.case import label_of
from checkmodel.values.errors import UsageError

_HUB_ADDRESS = re.compile(r"hf://([^/@]+/[^/@]+)/([^@]+)(?:@(.+))?")


def open_model(source: Any, scratch: Path) -> Model:
    label = label_of(source)
    if isinstance(source, str):
        path = _download(source)
    elif isinstance(source, Path):
        path = source / "model.onnx" if (source / "model.onnx").is_file() else source
    else:
        write_in_memory(source, path := scratch / "model.onnx")
    return model_file.load(path, scratch, label)


def _download(address: str) -> Path:
    parts = _HUB_ADDRESS.fullmatch(address)
    if address.startswith("onnx://"):
        raise UsageError(f"{address}: ONNX's operator cases are a source for suites, not for -m")
    if not parts:
        raise UsageError(f"{address} is not of the form hf://owner/repo/path[@revision]")
    try:
        from huggingface_hub import hf_hub_download
        from huggingface_hub.utils import disable_progress_bars  # type: ignore[attr-defined,unused-ignore]
    except ImportError:
        raise UsageError(f"{address} needs huggingface_hub: {install_hint('hf')}") from None
    disable_progress_bars()

    def fetch(name: str) -> Path:
        try:
            return Path(hf_hub_download(parts[1], name, revision=parts[3]))
        except Exception as error:  # the hub's errors and its HTTP client's share no base class
            cause = " ".join(str(error).split())[:200]
            raise UsageError(f"{address}: cannot download {name}: {type(error).__name__}: {cause}") from None

    path = fetch(parts[2])
    for location in model_file.external_locations(path) if path.suffix == ".onnx" else ():
        fetch(str(Path(parts[2]).parent / location))
    return path
