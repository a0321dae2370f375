"""Saving a reference as one step."""

import os
from pathlib import Path

import numpy as np
import pytest

from checkmodel.inputs.stored_data import open_data
from checkmodel.tensors import saved as saved_references
from checkmodel.tensors.tensor import to_value
from checkmodel.values.ports import Signature
from checkmodel.values.results import SideSummary


@pytest.mark.parametrize("renames", range(4))
def test_a_save_that_dies_at_any_rename_leaves_one_whole_reference(renames):
    def write(number, outputs):
        values = {f"y{index}": to_value(np.int64(number)) for index in range(outputs)}
        saved_references.save(
            Path("ref"), ("m", ""), SideSummary("ort"), Signature((), ()), [({"x": to_value(np.int64(number))}, values)]
        )

    write(1, outputs=3)
    if (child := os.fork()) == 0:
        calls, replace = iter(range(100)), Path.replace
        Path.replace = lambda *paths: os._exit(0) if next(calls) == renames else replace(*paths)
        write(2, outputs=2)
        os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    data = open_data(Path("ref"))
    assert [int(entry.value.numpy()) for entry in data.read(0)] == ([2] * 3 if renames else [1] * 4) and not data.edited
    write(3, outputs=1)
    assert sorted(path.name for path in Path("ref").iterdir()) == ["checkmodel.json", "input_0.pb", "output_0.pb"]
