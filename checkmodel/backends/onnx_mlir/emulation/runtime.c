/* The part of onnx-mlir's runtime that every model needs. Its tensors and lists are opaque, so any struct will do. */
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct { void *owned, *data; int64_t type, rank, sizes[]; /* the shape, and then the strides */ } Tensor;
typedef struct { int64_t size; Tensor *items[]; } List;

Tensor *omTensorCreateUntyped(int64_t rank) {
    Tensor *tensor = calloc(1, sizeof(Tensor) + 2 * rank * sizeof(int64_t));
    if (tensor) tensor->rank = rank;
    return tensor;
}

Tensor *omTensorCreate(void *data, const int64_t *shape, int64_t rank, int type) {
    Tensor *tensor = omTensorCreateUntyped(rank);
    int64_t stride = 1;
    tensor->data = data, tensor->type = type;
    for (int64_t axis = rank - 1; axis >= 0; stride *= shape[axis--])
        tensor->sizes[axis] = shape[axis], tensor->sizes[rank + axis] = stride;
    return tensor;
}

void omTensorDestroy(Tensor *tensor) {
    if (tensor) free(tensor->owned);
    free(tensor);
}

void omTensorSetDataPtr(Tensor *tensor, int64_t owning, void *allocated, void *aligned) {
    free(tensor->owned);
    tensor->owned = owning ? allocated : NULL;
    tensor->data = aligned ? aligned : allocated;
}

void omTensorSetDataType(Tensor *tensor, int type) { tensor->type = type; }
void *omTensorGetDataPtr(Tensor *tensor) { return tensor->data; }
int64_t omTensorGetDataType(Tensor *tensor) { return tensor->type; }
int64_t omTensorGetRank(Tensor *tensor) { return tensor->rank; }
int64_t *omTensorGetShape(Tensor *tensor) { return tensor->sizes; }
int64_t *omTensorGetStrides(Tensor *tensor) { return tensor->sizes + tensor->rank; }

int64_t omTensorGetNumElems(Tensor *tensor) {
    int64_t count = 1;
    for (int64_t axis = 0; axis < tensor->rank; ++axis) count *= tensor->sizes[axis];
    return count;
}

List *omTensorListCreate(Tensor **tensors, int64_t size) {
    List *list = malloc(sizeof(List) + size * sizeof *tensors);
    memcpy(list->items, tensors, size * sizeof *tensors);
    list->size = size;
    return list;
}

void omTensorListDestroy(List *list) {
    for (int64_t index = 0; index < list->size; ++index) omTensorDestroy(list->items[index]);
    free(list);
}

Tensor **omTensorListGetOmtArray(List *list) { return list->items; }
Tensor *omTensorListGetOmtByIndex(List *list, int64_t index) { return list->items[index]; }
int64_t omTensorListGetSize(List *list) { return list->size; }

/* The file already has this machine's byte order, whatever the compiler noted. Vector code reads a little past the
   end of a tensor. That does no harm where the constants are part of a library, so here readable memory follows. */
_Bool omMMapBinaryFile(void **base, const char *name, int64_t size, int64_t is_little_endian) {
    if (*base) return 1;
    int folder = open(getenv("OM_CONSTANT_PATH"), O_RDONLY), file = openat(folder, name, O_RDONLY);
    int is_whole = file >= 0 && lseek(file, 0, SEEK_END) >= size;
    void *room = mmap(NULL, size + (1 << 17), PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (!is_whole || (*base = mmap(room, size, PROT_READ, MAP_PRIVATE | MAP_FIXED, file, 0)) == MAP_FAILED) {
        fprintf(stderr, "cannot load %lld bytes of constants from %s\n", (long long)size, name);
        _exit(1); /* newer releases load from a constructor, and would go on without them */
    }
    close(file), close(folder);
    return 1;
}

void omGetExternalConstantAddr(void **constant, void **base, int64_t offset) { *constant = (char *)*base + offset; }
int64_t OMInitCompatibleAccelNNPA(uint64_t version) { return 1; }

/* The names of releases after March 2026. */
_Bool omLoadConstantData(void **, const char *, int64_t, int64_t) __attribute__((alias("omMMapBinaryFile")));
_Bool omUnloadConstantData(void **base, int64_t size) { return 1; }
void *OMHugePageMalloc(size_t size) { return malloc(size); }
