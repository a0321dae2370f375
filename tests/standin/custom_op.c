/* A library of one operator for ONNX Runtime: local.Scale multiplies four floats by FACTOR.
   Its wheels have no headers, so this calls version 1 of its C API by each function's fixed place in the table. */
#include <stddef.h>
#include <stdint.h>

enum { CREATE_DOMAIN = 26, ADD_TO_DOMAIN = 27, ADD_DOMAIN = 28, GET_DATA = 51, GET_INPUT = 90, GET_OUTPUT = 91 };
#define CALL(place, ...) ((void *(*)(__VA_ARGS__))api[place])

static void **api;

static void *create(void) { return &api; }
static const char *name(void) { return "Scale"; }
static const char *on_the_cpu(void) { return NULL; }
static int float32(void) { return 1; }
static size_t one(void) { return 1; }
static void destroy(void) {}
static int usual(void) { return 0; } /* a required port, in ordinary memory */

static void compute(void *kernel, void *context) {
    const int64_t shape[] = {4};
    void *input, *output;
    float *x, *y;
    CALL(GET_INPUT, void *, size_t, void **)(context, 0, &input);
    CALL(GET_OUTPUT, void *, size_t, const int64_t *, size_t, void **)(context, 0, shape, 1, &output);
    CALL(GET_DATA, void *, float **)(input, &x);
    CALL(GET_DATA, void *, float **)(output, &y);
    for (int at = 0; at < 4; at++) y[at] = FACTOR * x[at];
}

static struct {
    uint32_t version;
    void *functions[32];
} scale = {1, {create, name, on_the_cpu, float32, one, float32, one, compute, destroy, usual, usual, usual}};

void *RegisterCustomOps(void *options, void **(**get_api)(uint32_t)) {
    void *domain;
    api = (*get_api)(1);
    CALL(CREATE_DOMAIN, const char *, void **)("local", &domain);
    CALL(ADD_TO_DOMAIN, void *, void *)(domain, &scale);
    return CALL(ADD_DOMAIN, void *, void *)(options, domain);
}
