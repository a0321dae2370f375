"""For loaders whose runtime takes a model in memory."""

from __future__ import annotations

from pathlib import Path

import onnx

from checkmodel.graph import walk
from checkmodel.tensors import external


def read_whole(path: Path) -> onnx.ModelProto:
    """Not with onnx.load, which goes by the extension, and refuses the links of Hugging Face's cache."""
    model = onnx.ModelProto.FromString(path.read_bytes())
    for tensor in filter(external.is_external, walk.all_tensors(model)):
        extent = external.extent_of(tensor)
        with (path.parent / extent.location).open("rb") as stream:
            stream.seek(extent.offset)
            tensor.raw_data = stream.read(extent.length)
        tensor.ClearField("data_location")
        del tensor.external_data[:]
    return model
