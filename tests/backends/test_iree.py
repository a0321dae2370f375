"""The IREE backend."""

import importlib.util

import numpy as np
import pytest
from helpers import call, need, save

from checkmodel import check

pytestmark = pytest.mark.full


def test_iree_keeps_types_and_refuses_unknown_flags():
    need(importlib.util.find_spec("iree"), "the iree extra")
    model = save(
        (
            "(double[3] x, uint8[3] u) => (double[3] y, uint8[3] v, bool[3] b) { "
            "y = Add(x, x) v = Identity(u) b = Less(x, y) }"
        ),
        opset=13,
    )
    x, u = np.array([1 + 1e-12, -2, 3]), np.uint8([0, 200, 255])
    assert check(model, backend="iree", inputs=[x, u], golden=[x + x, u, x > 0], rtol=0, atol=0).passed
    call("-m", model, "--backend", "iree", "-t=--iree-fastest").refuses("--iree-fastest")
