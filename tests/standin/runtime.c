/* The part of onnx-mlir's C ABI that checkmodel calls, for the stand-in compiler. It leaks freely. */
#include <errno.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct { void *data; int64_t shape[8], rank, size; int type; } Tensor;
typedef struct { Tensor *items[16]; int64_t size; } List;

static Tensor *create(void *data, int64_t *shape, int64_t rank, int type) {
    Tensor *tensor = calloc(1, sizeof *tensor);
    *tensor = (Tensor){.data = data, .rank = rank, .size = 1, .type = type};
    for (int axis = 0; axis < rank; ++axis) tensor->size *= tensor->shape[axis] = shape[axis];
    return tensor;
}
static Tensor *like(Tensor *of) { return create(malloc(8 * of->size + 1), of->shape, of->rank, of->type); }
static Tensor *weight(float *values, int64_t size) {
    return create(memcpy(malloc(4 * size), values, 4 * size), &size, 1, 1);
}
static Tensor *invert(Tensor *of) {
    Tensor *result = like(of);
    for (int64_t at = 0; at < of->size; ++at) ((char *)result->data)[at] = !((char *)of->data)[at];
    return result;
}

#define ELEMENTWISE(result, left, right, formula)                                        \
    Tensor *result = like(left);                                                         \
    for (int64_t at = 0; at < left->size; ++at) {                                        \
        float a = ((float *)left->data)[at], b = ((float *)right->data)[at % right->size]; \
        ((float *)result->data)[at] = formula;                                           \
    }

const char **omQueryEntryPoints(int64_t *count) {
    static const char *names[] = {"run_main_graph", 0};
    if (count) *count = 1;
    return names;
}

#ifndef OBJECT_FILE /* which is linked with a runtime of checkmodel's own */
Tensor *omTensorCreate(void *data, int64_t *shape, int64_t rank, int type) { return create(data, shape, rank, type); }
List *omTensorListCreate(Tensor **tensors, int64_t size) {
    List *list = calloc(1, sizeof *list);
    memcpy(list->items, tensors, (list->size = size) * sizeof *tensors);
    return list;
}
void omTensorListDestroy(List *list) {
    for (int index = 0; index < list->size; ++index) free(list->items[index]);
    free(list);
}
void *omTensorGetDataPtr(Tensor *tensor) { return tensor->data; }
int omTensorGetDataType(Tensor *tensor) { return tensor->type; }
int64_t *omTensorGetShape(Tensor *tensor) { return tensor->shape; }
int64_t omTensorGetRank(Tensor *tensor) { return tensor->rank; }
int64_t omTensorListGetSize(List *list) { return list->size; }
Tensor *omTensorListGetOmtByIndex(List *list, int64_t index) { return list->items[index]; }

static Tensor *input(List *list, int position) { return list->items[position]; }
static float *own_copy(List *list) {
    Tensor *first = input(list, 0);
    return first->data = memcpy(malloc(4 * first->size), first->data, 4 * first->size);
}
static Tensor *view(Tensor *of) { return omTensorCreate(of->data, of->shape, of->rank, of->type); }
static Tensor *stored_weight(long offset, int64_t size, int type) {
    char path[4096];
    snprintf(path, sizeof path, "%s/model.constants.bin", getenv("OM_CONSTANT_PATH") ?: ".");
    FILE *file = fopen(path, "rb");
    float *values = malloc(4 * size);
    if (!file || fseek(file, offset, SEEK_SET) || fread(values, 4, size, file) != size) abort();
    fclose(file);
    return weight(values, size);
}
#endif
