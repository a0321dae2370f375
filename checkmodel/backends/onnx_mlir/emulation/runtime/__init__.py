"""Our own runtime for onnx-mlir's code under emulation: its C files, and which functions each part defines."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

FOLDER = Path(__file__).parent


class Part(NamedTuple):
    files: tuple[str, ...]
    functions: frozenset[str]


def _part(files: str, functions: str) -> Part:
    return Part(tuple(files.split()), frozenset(functions.split()))


LOADING = _part(
    "loading.c",
    """omMMapBinaryFile omLoadConstantData omUnloadConstantData omGetExternalConstantAddr
    OMInitCompatibleAccelNNPA OMHugePageMalloc""",
)
TENSORS = _part(
    "tensors.c",
    """omTensorCreate omTensorCreateUntyped omTensorDestroy omTensorSetDataPtr omTensorSetDataType omTensorGetDataPtr
    omTensorGetDataType omTensorGetRank omTensorGetShape omTensorGetStrides omTensorGetNumElems
    omTensorListCreate omTensorListDestroy omTensorListGetOmtArray omTensorListGetOmtByIndex omTensorListGetSize""",
)
OPENMP = _part(
    "openmp.c races.c",
    """__kmpc_fork_call __kmpc_global_thread_num __kmpc_push_num_threads __kmpc_push_proc_bind __kmpc_barrier
    __kmpc_serialized_parallel __kmpc_end_serialized_parallel __kmpc_for_static_fini
    __kmpc_for_static_init_4 __kmpc_for_static_init_4u __kmpc_for_static_init_8 __kmpc_for_static_init_8u
    __kmpc_reduce __kmpc_reduce_nowait __kmpc_end_reduce __kmpc_end_reduce_nowait
    omp_get_thread_num omp_get_num_threads omp_get_max_threads""",
)
# These compute what a model's outputs depend on. A library can replace each function on its own.
COMPUTING = (
    _part("halves.c", "__extendhfsf2 __extendhfdf2 __truncsfhf2 __truncdfhf2 __gnu_h2f_ieee __gnu_f2h_ieee"),
    _part("sorting.c", "omTensorSort omTensorTopK"),
    _part("unique.c", "omTensorUnique omTensorUniqueCount"),
    _part("resize.c", "Resize_Scales Resize_Size"),
    _part("categories.c", "find_index_str find_index_i64"),
    _part("random.c", "get_random_normal_value_f32 get_random_normal_value_f64 run_uniform_random"),
)
