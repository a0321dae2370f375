/* Tensors and lists. onnx-mlir's are opaque, so any struct will do, as long as no other file looks inside. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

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
