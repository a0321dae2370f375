"""The interpreter of loops gives what the IR means, or says that it cannot."""

from pathlib import Path

import numpy as np
import pytest

from checkmodel import StageFailure, Tensor
from checkmodel.backends.onnx_mlir.loop_ir.interpreter import interpret

X = np.float32([1.5, -2, 3, 250])


def result_of(body, element="f32", seconds=10):
    """`body` may read %arg0, and fills %y."""
    kind = f"memref<4x{element}>"
    lines = [
        "#back = affine_map<(d0)[s0] -> (-(d0 - s0) - 1)>",
        "#ends = affine_map<(d0) -> (d0 ceildiv 2 + 1, 2)>",
        f"func.func @main_graph(%arg0: memref<4xf32>) -> ({kind}) {{",
        f"%y = memref.alloc() : {kind}",
        "%c4 = arith.constant 4 : index",
        "%zero = arith.constant 0.000000e+00 : f32",
        *body.split(";"),
        f"return %y : {kind}",
        "}",
    ]
    Path("ir.mlir").write_text("\n".join(lines))
    return interpret(Path("ir.mlir"), {"x": Tensor.from_numpy(X)}, seconds)


def each(work, element="f32"):
    load, store = "%a = affine.load %arg0[%i] : memref<4xf32>", f"affine.store %r, %y[%i] : memref<4x{element}>"
    return f"affine.for %i = 0 to 4 {{;{load};{work};{store};}}"


@pytest.mark.parametrize(
    ("work", "element", "expected"),
    [
        ("%j = affine.apply #back(%i)[%c4];%r = memref.load %arg0[%j] : memref<4xf32>", "f32", X[::-1]),
        ("%e = math.exp %a : f32;%r = math.isinf %e : f32", "i1", [False, False, False, True]),
        ("%w = arith.fptosi %a : f32 to i32;%r = arith.trunci %w : i32 to i8", "ui8", [1, 254, 3, 250]),
        (
            "%w = arith.fptosi %a : f32 to i16;%k = arith.constant 3 : i16;%r = arith.remsi %w, %k : i16",
            "i16",
            [1, -2, 0, 1],
        ),
        (
            "%w = arith.fptosi %a : f32 to i16;%k = arith.constant 3 : i16;%r = arith.cmpi ult, %w, %k : i16",
            "i1",
            [1, 0, 0, 0],
        ),
        (
            "%l = krnl.define_loops 1;"
            "%r = krnl.iterate(%l) with (%l -> %k = 0 to min #ends(%i)) iter_args(%sum = %zero) -> (f32){;"
            "%more = arith.addf %sum, %a : f32;krnl.yield %more : f32;}",
            "f32",
            X * [1, 2, 2, 2],
        ),
    ],
)
def test_what_loops_compute(work, element, expected):
    found = result_of(each(work, element), element)
    assert found.outputs[0].numpy().tolist() == list(expected) and not (found.cause or found.strays)


def test_a_stray_read_spoils_only_what_is_computed_from_it():
    read = "%b = affine.load %arg0[%i + 1] : memref<4xf32>"
    used = result_of(each(f"{read};%r = arith.addf %a, %b : f32"))
    assert used.undefined[0].tolist() == [False, False, False, True] and used.is_out_of_bounds
    unused = result_of(each(f"{read};%r = arith.negf %a : f32"))
    assert not unused.cause and unused.strays == {"read": "reads past the end of the input 'x'"}


def test_an_output_that_is_never_written_is_undefined():
    found = result_of("affine.store %zero, %y[4] : memref<4xf32>")
    assert found.undefined[0].all() and not found.is_out_of_bounds and "past the end" in found.strays["write"]


@pytest.mark.parametrize(
    ("body", "seconds", "reason"),
    [
        ('"krnl.call"(%y, %arg0) <{funcName = "omTensorSort"}> : () -> ()', 10, "the runtime's omTensorSort"),
        ("%v = vector.load %arg0[%c4] : memref<4xf32>, vector<4xf32>", 10, "vector code"),
        ("%r = arith.addf %zero, %unknown : f32", 10, "cannot carry out"),
        (each("%r = arith.negf %a : f32"), -1, "too long"),
    ],
)
def test_it_says_why_it_has_no_answer(body, seconds, reason):
    with pytest.raises(StageFailure, match=reason):
        result_of(body, seconds=seconds)
