/* Linear and cubic Resize, one axis after another. The compiler makes loops of its own for `nearest`. It passes on no
   other attribute that matters, so those have ONNX's defaults: half_pixel, and edges that repeat. */
#include <math.h>

#include "runtime.h"

enum { RANK = 4 };
typedef struct { int reach; float (*weight)(float distance); } Kernel;

static float linear(float distance) { return 1 - distance; }

/* Keys' cubic convolution. */
static float cubic(float distance) {
    const float a = -0.75f;
    return distance <= 1 ? ((a + 2) * distance - (a + 3)) * distance * distance + 1
                         : a * (((distance - 5) * distance + 8) * distance - 4);
}

/* If the node has a `roi`, the compiler passes that too, and `mode` is then no text but a tensor. */
static Kernel kernel_of(const char *mode) {
    if (!strncmp(mode, "linear", strlen("linear"))) return (Kernel){1, linear};
    if (!strcmp(mode, "cubic")) return (Kernel){2, cubic};
    LACKS("Resize with a roi, or in another mode than linear and cubic");
}

/* From [outer, length, inner] to [outer, new_length, inner], where `to` is all zeros. */
static void resize_axis(Kernel kernel, const float *from, float *to, int64_t outer, int64_t length, int64_t inner,
                        int64_t new_length, float scale) {
    for (int64_t at = 0; at < new_length; ++at) {
        float place = (at + 0.5) / scale - 0.5;
        int64_t next = ceilf(place);
        for (int64_t tap = next - kernel.reach; tap < next + kernel.reach; ++tap) {
            float weight = kernel.weight(fabsf(place - tap));
            int64_t source = tap < 0 ? 0 : tap < length ? tap : length - 1;
            for (int64_t row = 0; row < outer; ++row) {
                const float *terms = from + (row * length + source) * inner;
                float *sums = to + (row * new_length + at) * inner;
                for (int64_t column = 0; column < inner; ++column) sums[column] += weight * terms[column];
            }
        }
    }
}

static void resize(Tensor *output, Tensor *input, Kernel kernel, const int64_t *sizes, const float *scales) {
    int64_t *shape = omTensorGetShape(input), count = product(sizes, RANK);
    float *result = room_in(output, count, "Resize"), *given = omTensorGetDataPtr(input), *from = given;
    if (!count) return;
    if (!product(shape, RANK)) FAIL("Resize cannot make %ld elements from none", count);
    for (int axis = RANK; axis-- > 0;) {
        int64_t outer = product(shape, axis), inner = product(sizes + axis + 1, RANK - axis - 1);
        float *to = allocate(outer * sizes[axis] * inner, sizeof *to);
        resize_axis(kernel, from, to, outer, shape[axis], inner, sizes[axis], scales[axis]);
        if (from != given) free(from);
        from = to;
    }
    memcpy(result, from, count * sizeof *from);
    free(from);
}

static const int64_t *shape_of_image(Tensor *input) {
    if (omTensorGetDataType(input) != FLOAT) LACKS("Resize for the element type %d", omTensorGetDataType(input));
    if (omTensorGetRank(input) != RANK) LACKS("Resize for rank %ld", omTensorGetRank(input));
    return omTensorGetShape(input);
}

REPLACEABLE void Resize_Scales(Tensor *output, Tensor *input, Tensor *given, const char *mode) {
    Kernel kernel = kernel_of(mode);
    const int64_t *shape = shape_of_image(input);
    const float *scales = omTensorGetDataPtr(given);
    int64_t sizes[RANK];
    for (int axis = 0; axis < RANK; ++axis) sizes[axis] = shape[axis] * scales[axis];
    resize(output, input, kernel, sizes, scales);
}

REPLACEABLE void Resize_Size(Tensor *output, Tensor *input, Tensor *given, const char *mode) {
    Kernel kernel = kernel_of(mode);
    const int64_t *shape = shape_of_image(input), *sizes = omTensorGetDataPtr(given);
    float scales[RANK];
    for (int axis = 0; axis < RANK; ++axis) scales[axis] = (float)sizes[axis] / shape[axis];
    resize(output, input, kernel, sizes, scales);
}
