/* What the parts share. They reach a tensor only through its accessors, since it may be a library's. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A library may have some of a file's functions and lack the others. */
#define REPLACEABLE __attribute__((weak))

/* Ends the run. The report shows the words. */
#define FAIL(format, ...) (fprintf(stderr, format "\n", ##__VA_ARGS__), abort())

/* Where onnx-mlir's runtime has no code, a result of ours would pass a model that cannot run. */
#define LACKS(format, ...) FAIL("onnx-mlir's runtime has no " format ", so checkmodel's has none", ##__VA_ARGS__)

enum { FLOAT = 1, UINT8, INT8, UINT16, INT16, INT32, INT64, STRING, BOOL, FLOAT16, DOUBLE, UINT32, UINT64 };

typedef struct Tensor Tensor;
void *omTensorGetDataPtr(Tensor *);
int omTensorGetDataType(Tensor *);
int64_t omTensorGetRank(Tensor *), omTensorGetNumElems(Tensor *), *omTensorGetShape(Tensor *);

static inline int64_t product(const int64_t *sizes, int64_t count) {
    int64_t result = 1;
    while (count-- > 0) result *= sizes[count];
    return result;
}

static inline void *allocate(int64_t count, size_t width) {
    void *memory = calloc(count ? count : 1, width);
    if (!memory) FAIL("there is no memory for %ld elements", count);
    return memory;
}

/* The compiled code allocates each result, and may be wrong about its size. */
static inline void *room_in(Tensor *result, int64_t count, const char *operator) {
    int64_t room = omTensorGetNumElems(result);
    if (room < count)
        FAIL("a result of %s has %ld elements, and the compiled model made room for %ld", operator, count, room);
    return omTensorGetDataPtr(result);
}
