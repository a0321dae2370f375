"""--parallel under emulation, on our own OpenMP."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers import EXAMPLE, floats, parse, run, save

from checkmodel import check

pytestmark = [pytest.mark.usefixtures("cross_tools", "shared_cache"), pytest.mark.full]
with_standin = pytest.mark.usefixtures("standin")

NNPA, POWER = "--maccel=NNPA --march=z16", "--mcpu=pwr9"
DOUBLED = "(float[n] x) => (float[n] y) { y = Add(x, x) }"
ENTRIES = """
void __kmpc_fork_call(void *, int, void *, ...), __kmpc_barrier(void *, int), __kmpc_for_static_fini(void *, int);
void __kmpc_push_num_threads(void *, int, int), __kmpc_push_proc_bind(void *, int, int);
void __kmpc_serialized_parallel(void *, int), __kmpc_end_serialized_parallel(void *, int);
void __kmpc_end_reduce(void *, int, void *), __kmpc_end_reduce_nowait(void *, int, void *);
int __kmpc_reduce(void *, int, ...), __kmpc_reduce_nowait(void *, int, ...), __kmpc_global_thread_num(void *);
int omp_get_thread_num(void), omp_get_num_threads(void);
#define INIT(suffix, Bound) \\
    void __kmpc_for_static_init_##suffix(void *, int, int, int *, Bound *, Bound *, void *, Bound, Bound);
INIT(4, int32_t) INIT(4u, uint32_t) INIT(8, int64_t) INIT(8u, uint64_t)
#define EXPECT(fact) ((fact) || (fputs("not so: " #fact, stderr), abort(), 0))

/* As MLIR lowers a loop. */
#define FOR_SHARE(at, n) \\
    uint64_t lower = 0, upper = (n) - 1, stride; int is_last; \\
    __kmpc_for_static_init_8u(0, *thread, 34, &is_last, &lower, &upper, &stride, 1, 0); \\
    for (uint64_t done = 0, at = lower; done < upper - lower + 1; ++done, ++at)
"""
SOUND = """
static void many(int *thread, int *number, PARAMETERS) { EXPECT(ALL_ARRIVED && *number == omp_get_thread_num()); }
static void inner(int *thread, int *number, long *count) {
    EXPECT(omp_get_num_threads() == 1 && *number == 0);
    FOR_SHARE(at, 5) ++*count;
    __kmpc_barrier(0, *thread);
}
#define COUNT(suffix, Bound, first, last, step, sum) { \\
    Bound lower = first, upper = last, stride; \\
    __kmpc_for_static_init_##suffix(0, *thread, 34, &is_last, &lower, &upper, &stride, step, 0); \\
    for (Bound at = lower; step > 0 ? at <= upper : at >= upper; at += step) own[sum] += at; \\
    own[5] += is_last; }
static void loops(int *thread, int *number, long *sums) {
    long own[8] = {[7] = 1};
    int is_last, lower = 0, upper = 99, stride;
    COUNT(4, int32_t, 20, -41, -3, 0) COUNT(4u, uint32_t, 4000000000, 4000000002, 1, 1)
    COUNT(8, int64_t, -5, 90, 4, 2) COUNT(8u, uint64_t, 1l << 40, (1l << 40) + 24, 1, 3)
    __kmpc_for_static_init_4(0, *thread, 33, &is_last, &lower, &upper, &stride, 1, 7);
    for (; lower < 100; lower += stride)
        for (int at = lower; at < lower + 7 && at < 100; ++at) own[4] += at;
    own[5] += is_last;
    __kmpc_for_static_fini(0, *thread);
    __kmpc_fork_call(0, 1, inner, own + 6);
    __kmpc_serialized_parallel(0, *thread), inner(thread, &(int){0}, own + 6);
    __kmpc_end_serialized_parallel(0, *thread);
    EXPECT(__kmpc_reduce_nowait(0, *thread) == 1);
    for (int at = 0; at < 7; ++at) sums[at] += own[at];
    __kmpc_end_reduce_nowait(0, *thread, 0);
    if (__kmpc_reduce(0, *thread) == 1) sums[7] += own[7], __kmpc_end_reduce(0, *thread, 0);
    EXPECT(sums[7] == omp_get_num_threads());
}
/* Each thread reads what another wrote before the barrier. */
static void twice_reversed(int *thread, int *number, Tensor *x, float *between, float *y) {
    { FOR_SHARE(at, 0) abort(); }
    { FOR_SHARE(at, x->size) between[x->size - 1 - at] = ((float *)x->data)[at]; }
    __kmpc_barrier(0, *thread);
    FOR_SHARE(at, x->size) {
        Tensor *one = weight(between + at, 1);
#ifdef NNPA
        y[x->size - 1 - at] = *(float *)on_nnpa(zdnnx_add, one, one, 2048)->data;
#else
        y[x->size - 1 - at] = 2 * *(float *)one->data;
#endif
    }
}
static void *graph(void *in) {
    Tensor *x = input(in, 0), *y = like(x);
    __kmpc_fork_call(0, 300, many, ARGUMENTS);
    for (int team = 3; team <= 11; team += 8) {
        long sums[8] = {0};
        if (team == 3) __kmpc_push_num_threads(0, __kmpc_global_thread_num(0), 3), __kmpc_push_proc_bind(0, 0, 4);
        __kmpc_fork_call(0, 1, loops, sums);
        EXPECT(sums[0] == -210 && sums[1] == 12000000003 && sums[2] == 984 && sums[3] == (25l << 40) + 300);
        EXPECT(sums[4] == 4950 && sums[5] == 5 && sums[6] == 10 * team && sums[7] == team);
    }
    __kmpc_fork_call(0, 3, twice_reversed, x, like(x)->data, y->data);
    return omTensorListCreate((void *[]){view(y)}, 1);
}
"""
# The length of the input chooses the fault. With one thread, each gives the right result.
FAULTY = """
static void doubled(int *thread, int *number, long n, float *x, float *y, float *in_heap, float *on_stack) {
    FOR_SHARE(at, n) {
        if (n == 1001) y[at] = 2 * x[done];
        if (n == 100000) y[at] = 2 * x[at], y[at + 1] = at > 50000 ? 0 : 2 * x[at + 1];
        if (n == 30) *in_heap = x[at], y[at] = 2 * *in_heap;
        if (n == 31) *on_stack = x[at], y[at] = 2 * *on_stack;
        if (n == 1) y[at] = 2 * x[at], __kmpc_barrier(0, *thread);
    }
}
static void *graph(void *in) {
    Tensor *x = input(in, 0), *y = like(x);
    __kmpc_fork_call(0, 5, doubled, x->size, x->data, y->data, malloc(12), &(float){0});
    return omTensorListCreate((void *[]){view(y)}, 1);
}
"""


def doubling(code, flags, x, **options):
    Path("graph.c").write_text(ENTRIES + code)
    test = f"{flags} --parallel --standin-graph=graph.c"
    return check(parse(DOUBLED), test=test, backend="onnx-mlir", inputs=[x], golden=[2 * x], rtol=0, atol=0, **options)


@with_standin
@pytest.mark.parametrize("flags", [NNPA, POWER])
def test_every_entry_point_with_nnpa_and_guard_pages_inside_a_region(flags):
    code = SOUND.replace("PARAMETERS", ", ".join(f"long a{at}" for at in range(300)))
    code = code.replace("ALL_ARRIVED", " && ".join(f"a{at} == {at}" for at in range(300)))
    code = code.replace("ARGUMENTS", ", ".join(f"{at}l" for at in range(300)))
    result = doubling(code, flags, np.arange(14, dtype="f4"), check_memory=True)
    assert result.passed and "checkmodel's own OpenMP stands in" in str(result)


@with_standin
def test_faults_that_one_thread_would_hide(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    wrong_start, spill, in_heap, on_stack, stuck = (
        doubling(FAULTY, POWER, floats(length)) for length in (1001, 100000, 30, 31, 1)
    )
    assert (wrong_start.status, wrong_start.outputs[0].mismatched) == ("mismatch", 1001 - 91)
    assert (spill.status, spill.outputs[0].mismatched) == ("mismatch", 2)
    assert "data race: threads 1 and 3 both write to byte 0 of a block of 12 bytes" in in_heap.failure.message
    assert "both write to a variable on their caller's stack" in on_stack.failure.message
    assert "1 of 11 threads wait at a barrier" in stuck.failure.message


@with_standin
def test_a_named_openmp_takes_the_place_of_ours_but_not_with_nnpa():
    source = """void __kmpc_fork_call(void *place, int count, void (*body)(), long n, void *x, void *y) {
            body(&(int){0}, &(int){0}, n, x, y); }
        void __kmpc_for_static_init_8u(void) {} void __kmpc_barrier(void) {}"""
    subprocess.run(["s390x-linux-gnu-gcc", "-c", "-xc", "-", "-oomp.o"], input=source, text=True, check=True)
    Path("lib").mkdir()
    subprocess.run(["s390x-linux-gnu-ar", "rcs", "lib/libomp.a", "omp.o"], check=True)
    result = doubling(FAULTY, "--march=z14 -Llib -lomp", floats(1001))
    assert result.passed and "supply OpenMP" in str(result)
    failure = doubling(FAULTY, f"{NNPA} -Llib -lomp", floats(1001)).failure
    assert failure.unsupported and "cannot serve a library's OpenMP" in failure.message


@pytest.mark.usefixtures("real_onnx_mlir")
@pytest.mark.parametrize("flags", ["--march=z16", NNPA, POWER])
def test_the_compilers_parallel_code_gives_what_its_serial_code_gives(flags):
    text = """(float[n,37,130] x) => (float[n,37,70] y) <int64[1] last = {-1}> { p = MatMul(x, w) s = Softmax(p)
        t = Transpose <perm = [1, 0, 2]> (s) r = ReduceSum(t, last) u = Transpose <perm = [1, 0, 2]> (r)
        y = Mul(p, u) }"""
    for model in (EXAMPLE, save(text, weights={"w": floats(130, 70)})):
        done = run("-m", model, "--backend", "onnx-mlir", f"-r=-O3 {flags}", "-a=--parallel", "--trials", 2)
        assert done.code == 0 and "own OpenMP" in done.out + done.err
