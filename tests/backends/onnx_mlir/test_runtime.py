"""The runtime calls of TopK, Unique, Resize, CategoryMapper and the random operators, under emulation."""

import ctypes
import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers import codes, floats, parse

from checkmodel import check
from checkmodel.system import host

pytestmark = [pytest.mark.usefixtures("cross_tools", "shared_cache"), pytest.mark.full]
with_standin = pytest.mark.usefixtures("standin")
with_compiler = pytest.mark.usefixtures("real_onnx_mlir")

Z, POWER = "--march=z14", "--mcpu=pwr9"
# What the compiler's code does around each call.
CALLS = """
void omTensorTopK(void *, void *, long, long, long, long), omTensorSort(void *, void *, long, long);
void omTensorUniqueCount(void *, void *, long, long);
void omTensorUnique(void *, void *, void *, void *, void *, void *, long, long);
void Resize_Scales(void *, void *, void *, char *, char *), Resize_Size(void *, void *, void *, char *, char *);
void run_uniform_random(void *, float, float, float), get_random_normal_value_f32(void *, long, float, float, float);
long find_index_str(char *, int *, int *, int), find_index_i64(long, int *, int *, int);
static void *results[64];
static int result_count;
static Tensor *fresh(int type, int64_t *shape, int rank) { return like(create(0, shape, rank, type)); }
static Tensor *give(Tensor *result) { return results[result_count++] = view(result), result; }

static void top_k(Tensor *x, long k, long is_ascending) {
    int64_t rows = x->shape[0], length = x->shape[1], *order = malloc(8 * x->size);
    for (int at = 0; at < x->size; ++at) order[at] = at % length;
    if (k == length) omTensorSort(view(create(order, x->shape, 2, 7)), view(x), 1, is_ascending);
    else omTensorTopK(view(create(order, x->shape, 2, 7)), view(x), 1, is_ascending, k, 1);
    int64_t *best = give(fresh(7, (int64_t[]){rows, k}, 2))->data;
    for (int at = 0; at < rows * k; ++at) best[at] = order[at / k * length + at % k];
}
static void unique(Tensor *x, long axis, long is_sorted, int has_all_results) {
    int64_t count, shape[8], slices = axis < 0 ? x->size : x->shape[axis];
    omTensorUniqueCount(view(create(&count, 0, 0, 7)), view(x), axis, is_sorted);
    memcpy(shape, x->shape, sizeof shape), shape[axis < 0 ? 0 : axis] = count;
    void *y = view(give(fresh(x->type, shape, axis < 0 ? 1 : x->rank))), *rest[3];
    Tensor *none = create(0, (int64_t[]){0}, 1, 7);
    for (int at = 0; at < 3; ++at)
        rest[at] = view(has_all_results ? give(fresh(7, at == 1 ? &slices : &count, 1)) : none);
    omTensorUnique(view(create(&count, 0, 0, 7)), y, rest[0], rest[1], rest[2], view(x), axis, is_sorted);
}
"""


def calling(statements):
    """The flag with which the stand-in makes these calls, whatever the model."""
    ending = "return omTensorListCreate(results, result_count);"
    Path("graph.c").write_text(f"{CALLS} static void *graph(void *in) {{ result_count = 0; {statements} {ending} }}")
    return "--standin-graph=graph.c"


def notes(result):
    return "\n".join(notice.message for notice in result.warnings if notice.code == "emulated")


def with_ties(dtype, *shape):
    """It holds both zeros, and in an unsigned type large numbers."""
    return np.round(floats(*shape, scale=2)).astype(dtype if np.dtype(dtype).kind == "f" else int).astype(dtype)


def operators(*, for_the_compiler=False):
    """A model, its inputs, and the calls that compute it."""
    inputs = {"cube": with_ties("f4", 2, 30, 2) // 3, "row": with_ties("i8", 50), "image": floats(2, 2, 5, 7)}
    ports, outputs, nodes, calls = ["float[2,30,2] cube, int64[50] row, float[2,2,5,7] image"], [], [], []
    types = {"float": "f4", "float16": "f2", "double": "f8", "int8": "i1", "int16": "i2", "int32": "i4", "int64": "i8"}
    for name, dtype in (types | ({} if for_the_compiler else {"uint8": "u1"})).items():
        inputs[f"x_{name}"] = with_ties(dtype, 3, 20)
        ports.append(f"{name}[3,20] x_{name}")
        for k, largest in ((7, 1), (4, 0), (20, 1)):
            outputs.append(f"int64[3,{k}] at{k}_{name}")
            nodes.append(f"top{k}_{name}, at{k}_{name} = TopK <largest = {largest}> (x_{name}, k{k})")
            calls.append(f"top_k(input(in, {len(inputs) - 1}), {k}, {1 - largest});")
    outputs.append("float[2,a,2] u, int64[a] ui, int64[30] uj, int64[a] un")
    outputs.append("int64[b] v, int64[b] vi, int64[50] vj, int64[b] vn, float[2,2,7,4] linear, float[2,2,3,16] cubic")
    nodes.append("u, ui, uj, un = Unique <axis = 1> (cube) v, vi, vj, vn = Unique <sorted = 0> (row)")
    nodes.append(
        'linear = Resize <mode = "linear"> (image, , scales) cubic = Resize <mode = "cubic"> (image, , , sizes)'
    )
    calls.append("""unique(input(in, 0), 1, 1, 1), unique(input(in, 1), -1, 0, 1);
        int64_t four = 4, sizes[] = {2, 2, 3, 16};
        void *image = view(input(in, 2)), *scales = view(weight((float[]){1, 1, 1.5, 0.6}, 4));
        Resize_Scales(view(give(fresh(1, (int64_t[]){2, 2, 7, 4}, 4))), image, scales, "linear", "floor");
        Resize_Size(view(give(fresh(1, sizes, 4))), image, view(create(sizes, &four, 1, 7)), "cubic", "floor");""")
    constants = {f"k{k}": np.int64([k]) for k in (4, 7, 20)}
    constants |= {"scales": np.float32([1, 1, 1.5, 0.6]), "sizes": np.int64([2, 2, 3, 16])}
    text = f"({', '.join(ports)}) => ({', '.join(outputs)}) {{ {' '.join(nodes)} }}"
    return parse(text, opset=18, weights=constants), inputs, " ".join(calls)


def expected_of(inputs):
    """ONNX Runtime lacks TopK for some types, so NumPy sorts."""
    orders = [
        np.argsort(sign * x.astype(float), kind="stable")[:, :k]
        for name, x in inputs.items()
        if name.startswith("x_")
        for k, sign in ((7, -1), (4, 1), (20, -1))
    ]
    in_order = np.unique(inputs["cube"], True, True, True, axis=1)
    values, firsts, inverse, counts = np.unique(inputs["row"], True, True, True)
    met = np.argsort(firsts)
    as_met = values[met], firsts[met], np.argsort(met)[inverse], counts[met]
    return [*orders, in_order[0], *(part.ravel() for part in in_order[1:]), *as_met]


def golden_of(model, inputs):
    import onnxruntime

    resizing = type(model).FromString(model.SerializeToString())
    del resizing.graph.node[:-2], resizing.graph.output[:-2]
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(resizing.SerializeToString(), options)
    return [*expected_of(inputs), *session.run(None, inputs)]


@with_standin
def test_the_operators_are_right_stay_in_bounds_and_are_named_also_from_the_cache():
    model, inputs, calls = operators()
    options = {"test": f"{Z} {calling(calls)}", "inputs": inputs, "golden": golden_of(model, inputs), "atol": 1e-5}
    for is_cached in (False, True):
        result = check(model, check_memory=is_cached, **options)
        assert result.passed and result.test.cached == is_cached
        called = "Resize_Scales, Resize_Size, omTensorSort, omTensorTopK, omTensorUnique, omTensorUniqueCount"
        assert f"stands in for {called}, so onnx-mlir's is not tested" in notes(result)


def slot_of(key, seed, size):
    """As the compiler hashes on this machine."""
    state = seed or 16777619
    for byte in np.frombuffer(str(key).encode(), np.int8 if host.arch() == "amd64" else np.uint8).tolist():
        state = (state * 16777619 ^ byte) % 2**32
    return state % size


def draws(seed, count):
    """glibc's are the same on every architecture."""
    libc = ctypes.CDLL(None)
    libc.srand(seed)
    return np.array([libc.rand() for _ in range(count)]) / 2**31


@with_standin
def test_categories_hash_as_in_the_compiler_seeds_draw_as_in_a_native_build_and_nan_is_one_value():
    keys, size = ["cat", "größe", "", -(2**63), 12345], 101
    buckets = [-1 - at if at % 2 else at for at in range(size)]
    entries = [buckets[slot_of(key, 0, size)] for key in keys]
    slots = [-1 - entry if entry < 0 else slot_of(key, entry, size) for key, entry in zip(keys, entries, strict=True)]
    assert min(entries) < 0 < max(entries)
    statements = f"""int buckets[] = {{{str(buckets)[1:-1]}}}, slots[{size}];
        for (int at = 0; at < {size}; ++at) slots[at] = 1000 + at;
        int64_t *found = give(fresh(7, (int64_t[]){{5}}, 1))->data, six = 6;
        for (int at = 0; at < 3; ++at)
            found[at] = find_index_str((char *[]){{"cat", "größe", ""}}[at], buckets, slots, {size});
        for (int at = 0; at < 2; ++at) found[3 + at] = find_index_i64(at ? 12345 : INT64_MIN, buckets, slots, {size});
        run_uniform_random(view(give(fresh(1, &six, 1))), -1, 3, 7);
        get_random_normal_value_f32(give(fresh(1, &six, 1))->data, 6, 10, 2, 5);
        unique(input(in, 0), -1, 1, 1), result_count -= 3;"""
    radius, angle = draws(5, 12).reshape(6, 2).T
    normal = 10 + 2 * np.sqrt(-2 * np.log(radius)) * np.cos(2 * 3.14159 * angle)
    golden = [1000 + np.int64(slots), np.float32(4 * draws(7, 6) - 1), np.float32(normal), np.float32([-1, 2, np.nan])]
    text = """(float[5] x) => (int64[5] found, float[6] uniform, float[6] normal, float[n] u) {
        found = Cast <to = 7> (x) uniform = RandomUniform <shape = [6], seed = 7.0> ()
        normal = RandomNormal <shape = [6], seed = 5.0> () u = Unique(x) }"""
    inputs = [np.float32([np.nan, 2, -1, np.nan, 2])]
    assert check(parse(text), test=f"{Z} {calling(statements)}", inputs=inputs, golden=golden, rtol=0, atol=2e-6).passed


@with_standin
def test_what_onnx_mlirs_runtime_could_not_do_does_not_pass():
    flag = calling("""Tensor *x = give(input(in, 0));
        void *ones = view(weight((float[]){1, 1, 1, 1}, 4)), *small = view(fresh(1, (int64_t[]){1, 1, 1, 1}, 4));
        if (x->size == 1) Resize_Scales(view(x), view(x), ones, "linear", "floor");
        if (x->size == 2) Resize_Scales(small, small, ones, ones, "linear");
        if (x->size == 4) unique(x, -1, 1, 0);
        Resize_Scales(small, view(create(x->data, (int64_t[]){1, 1, 1, 3}, 4, 1)), ones, "linear", "floor");""")
    model = parse("(float[n] x) => (float[n] y) { y = Identity(x) }")
    complaints = ("no Resize for rank 1", "no Resize with a roi", "made room for 1", "Unique got an empty buffer")
    for size, words in enumerate(complaints, 1):
        result = check(model, test=f"{Z} {flag}", inputs=[floats(size)], golden=[floats(size)])
        assert result.status == "test-failed" and words in result.failure.message


# A runtime with a struct of its own, a loader that refuses our constants, and a TopK that shows whose it is.
LIBRARY = """
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
typedef struct { int64_t shape[8], strides[8], rank, type; void *data; } T;
typedef struct { void *items[8]; int64_t size; } L;
T *omTensorCreateUntyped(int64_t rank) { T *t = calloc(1, sizeof *t); return t->rank = rank, t; }
T *omTensorCreate(void *data, int64_t *shape, int64_t rank, int type) {
    T *t = omTensorCreateUntyped(rank);
    return memcpy(t->shape, shape, 8 * rank), t->data = data, t->type = type, t;
}
void omTensorDestroy(T *t) { free(t); }
void omTensorSetDataPtr(T *t, int64_t owning, void *allocated, void *aligned) { t->data = aligned; }
void omTensorSetDataType(T *t, int type) { t->type = type; }
void *omTensorGetDataPtr(T *t) { return t->data; }
int omTensorGetDataType(T *t) { return t->type; }
int64_t omTensorGetRank(T *t) { return t->rank; }
int64_t *omTensorGetShape(T *t) { return t->shape; }
int64_t *omTensorGetStrides(T *t) { return t->strides; }
int64_t omTensorGetNumElems(T *t) { int64_t n = 1; for (int at = 0; at < t->rank; ++at) n *= t->shape[at]; return n; }
#ifndef WITHOUT_LISTS
L *omTensorListCreate(void **items, int64_t n) { L *l = malloc(sizeof *l); return memcpy(l, items, 8 * (l->size = n)); }
void omTensorListDestroy(L *l) { free(l); }
void **omTensorListGetOmtArray(L *l) { return l->items; }
void *omTensorListGetOmtByIndex(L *l, int64_t at) { return l->items[at]; }
int64_t omTensorListGetSize(L *l) { return l->size; }
#endif
_Bool omMMapBinaryFile(void **base, char *name, int64_t size, int64_t is_little_endian) { abort(); }
void omTensorTopK(T *order, T *x) { for (int at = 0; at < x->shape[1]; ++at) ((int64_t *)order->data)[at] = 40 + at; }
"""


def library(*flags):
    Path("lib").mkdir(exist_ok=True)
    subprocess.run(["s390x-linux-gnu-gcc", *flags, "-c", "-xc", "-", "-oa.o"], input=LIBRARY, text=True, check=True)
    subprocess.run(["s390x-linux-gnu-ar", "rcs", "lib/libcruntime.a", "a.o"], check=True)
    return "-Llib -lcruntime"


@with_standin
def test_a_named_library_takes_the_place_of_all_that_it_has_but_the_loader_of_constants():
    text = """(float[1,3] x) => (int64[1,1] theirs, int64[1,3] ours, float[300] weights) <int64[1] k = {1}> {
        top, theirs = TopK(x, k) ours = Cast <to = 7> (x) weights = Identity(w) }"""
    model = parse(text, weights={"w": floats(300)})
    flag = calling("top_k(input(in, 0), 1, 0), top_k(input(in, 0), 3, 0), give(stored_weight(0, 300, 1));")
    data = {"inputs": [np.float32([[2, 9, 5]])], "golden": [np.int64([[40]]), np.int64([[1, 2, 0]]), floats(300)]}
    result = check(model, test=f"{Z} {flag} {library()}", **data)
    assert result.passed and "stands in for omTensorSort," in notes(result) and "supply omTensorTopK" in notes(result)
    failure = check(model, test=f"{Z} {flag} {library('-DWITHOUT_LISTS')}", **data).failure
    assert failure.unsupported and "but no omTensorListCreate" in failure.message


@with_compiler
@pytest.mark.parametrize("target", [Z, POWER])
def test_the_compilers_own_calls(target):
    model, inputs, _ = operators(for_the_compiler=True)
    result = check(model, test=f"-O3 {target}", inputs=inputs, golden=golden_of(model, inputs), atol=1e-5)
    assert result.passed and "omTensorUniqueCount" in notes(result)


@with_compiler
@pytest.mark.parametrize("target", [Z, POWER])
def test_the_compilers_tables_of_categories(target):
    names, numbers = [f"größe {at:03}" for at in range(400)], [at**7 - 2**62 for at in range(400)]
    quoted = ", ".join(f'"{name}"' for name in names)
    table = f'<cats_strings = [{quoted}], cats_int64s = {numbers}, default_int64 = -1, default_string = "none">'
    text = f"""(string[401] s, int64[401] i) => (int64[401] of_s, string[401] of_i) {{
        of_s = ai.onnx.ml.CategoryMapper {table} (s) of_i = ai.onnx.ml.CategoryMapper {table} (i) }}"""
    inputs = [np.array([*names, "other"]), np.int64([*numbers, 5])]
    assert check(parse(text), ref_backend="ort", test=target, inputs=inputs).passed


@with_compiler
@pytest.mark.parametrize("target", [Z, POWER])
def test_what_onnx_leaves_open_agrees_with_a_native_build(target):
    text = """(float[3,40] x) => (float[3,40] a, float[3,40] b, double[9] c, double[9] d,
        int64[3,9] at, int64[3,37] most) <int64[1] nine = {9}, int64[1] many = {37}> {
        a = RandomUniformLike <seed = -3.0, low = -2.0> (x) b = RandomNormalLike <seed = 4.0, scale = 3.0> (x)
        c = RandomUniform <seed = 5.0, dtype = 11, shape = [9]> ()
        d = RandomNormal <seed = 6.0, dtype = 11, shape = [9]> ()
        top, at = TopK <sorted = 0> (x, nine) all, most = TopK <sorted = 0> (x, many) }"""
    x = floats(3, 40)
    x[2, ::7] = np.nan
    result = check(parse(text), ref="-O0", test=target, backend="onnx-mlir", inputs=[x], rtol=1e-12, atol=0)
    assert result.passed and "random-operators" not in codes(result)
