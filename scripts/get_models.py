"""Downloads trained ResNet-18, ResNet-50 and MiniLM from Hugging Face, as ONNX files.

Usage: python scripts/get_models.py [FOLDER [NAME...]]     (default: models, and all three)
Needs checkmodel, huggingface_hub and safetensors.
"""

from __future__ import annotations

import sys
from pathlib import Path

from networks import residual_network
from safetensors.numpy import load_file

from checkmodel.system import hub

NAMES = ("resnet18", "resnet50", "minilm")


def get(name: str, folder: Path) -> Path:
    target = folder / f"{name}.onnx"
    if not target.exists():
        if name == "minilm":
            data = hub.download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx").read_bytes()
        else:
            weights = load_file(hub.download(f"timm/{name}.a1_in1k", "model.safetensors"))
            data = residual_network(name, weights, 224).SerializeToString()
        folder.mkdir(parents=True, exist_ok=True)
        (partial := target.with_suffix(".part")).write_bytes(data)
        partial.replace(target)
    return target


if __name__ == "__main__":
    destination, *wanted = sys.argv[1:] or ["models"]
    if destination.startswith("-") or not set(wanted) <= set(NAMES):
        sys.exit(f"{__doc__}The names are {', '.join(NAMES)}.")
    for model in wanted or NAMES:
        print(get(model, Path(destination)))
