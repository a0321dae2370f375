/* The random operators. ONNX names no generator, but a seeded node must agree with a native build of onnx-mlir. So
   these draw what that draws, from the C library's `rand`, which in glibc is the same on every architecture. */
#include <math.h>

#include "runtime.h"

static const double DRAWS = RAND_MAX + 1.0;
static const double TURN = 6.28318; /* no more digits than a native build has */

/* By way of an integer, since a negative seed would otherwise mean another on each architecture. */
static void start_from(float seed) { srand((int64_t)seed); }

/* The Box-Muller transform. */
static double normal(void) {
    double radius = sqrt(-2 * log((rand() + 1.0) / DRAWS));
    return radius * cos(TURN * ((rand() + 1.0) / DRAWS));
}

REPLACEABLE void get_random_normal_value_f32(float *values, int64_t count, float mean, float scale, float seed) {
    start_from(seed);
    while (count-- > 0) *values++ = mean + scale * normal();
}

/* A native build ignores the seed of this one, and goes on with the sequence. */
REPLACEABLE void get_random_normal_value_f64(double *values, int64_t count, double mean, double scale, double seed) {
    while (count-- > 0) *values++ = mean + scale * normal();
}

REPLACEABLE void run_uniform_random(Tensor *result, float low, float high, float seed) {
    int type = omTensorGetDataType(result);
    void *values = omTensorGetDataPtr(result);
    if (type != FLOAT && type != DOUBLE) LACKS("RandomUniform for the element type %d", type);
    start_from(seed);
    for (int64_t at = 0, count = omTensorGetNumElems(result); at < count; ++at) {
        double share = rand() / DRAWS;
        if (type == FLOAT) ((float *)values)[at] = low + (high - low) * (float)share;
        else ((double *)values)[at] = low + ((double)high - low) * share;
    }
}
