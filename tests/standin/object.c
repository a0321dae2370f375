/* What the stand-in compiler adds to runtime.c in an object file: the calls that onnx-mlir's own code makes. */
void *omTensorCreateUntyped(int64_t rank), *omTensorGetDataPtr(void *), *omTensorListCreate(void **, int64_t);
void **omTensorListGetOmtArray(void *), omTensorSetDataType(void *, int64_t);
void omTensorSetDataPtr(void *, int64_t, void *, void *), omGetExternalConstantAddr(void **, void **, int64_t);
int64_t *omTensorGetShape(void *), omTensorGetRank(void *), omTensorGetDataType(void *);
_Bool omMMapBinaryFile(void **, const char *, int64_t, int64_t);

static Tensor *input(void *list, int position) {
    void *given = omTensorListGetOmtArray(list)[position];
    return create(omTensorGetDataPtr(given), omTensorGetShape(given), omTensorGetRank(given), omTensorGetDataType(given));
}
static float *own_copy(void *list) {
    Tensor *first = input(list, 0);
    float *copy = memcpy(malloc(4 * first->size + 512), first->data, 4 * first->size);
    omTensorSetDataPtr(omTensorListGetOmtArray(list)[0], 0, copy, copy);
    return copy;
}
static void *view(Tensor *of) {
    void *result = omTensorCreateUntyped(of->rank);
    omTensorSetDataPtr(result, 0, of->data, of->data);
    omTensorSetDataType(result, of->type);
    memcpy(omTensorGetShape(result), of->shape, of->rank * sizeof(int64_t));
    return result;
}
static Tensor *stored_weight(long offset, int64_t size, int type) {
    static void *base;
    void *data;
    omMMapBinaryFile(&base, "model.constants.bin", CONSTANT_BYTES, 1);
    omGetExternalConstantAddr(&data, &base, offset);
    return create(data, &size, 1, type);
}

#ifdef NNPA
#include <math.h>
typedef float Singles __attribute__((vector_size(16)));
typedef uint16_t Codes __attribute__((vector_size(16)));
typedef struct { void *given, *transformed; uint64_t size; uint16_t *buffer; char is_transformed; float scale, offset, rest[5]; uint32_t own[14]; } Z;
void zdnn_init_pre_transformed_desc(int64_t, int64_t, void *, ...);
int zdnn_generate_transformed_desc(void *, void *), zdnnx_add(Z *, Z *, Z *), zdnnx_mul(Z *, Z *, Z *);
uint64_t zdnn_getsize_ztensor(void *);

static Z *ztensor(int64_t layout, int64_t a, int64_t b, int64_t c, int64_t d) {
    Z *z = calloc(1, sizeof *z);
    zdnn_init_pre_transformed_desc(layout, 255, z->given = z->own, a, b, c, d);
    zdnn_generate_transformed_desc(z->given, z->transformed = z->own + 7);
    z->size = zdnn_getsize_ztensor(z->transformed);
    z->buffer = (uint16_t *)(((uintptr_t)malloc(z->size + 4095) + 4095) & ~4095ul);
    return z;
}
static float element(Tensor *of, int64_t at) {
    float value = ((float *)of->data)[at % of->size];
    return value < -SATURATION ? -SATURATION : value < SATURATION ? value : SATURATION;
}

/* In one dimension, each stick of 64 elements has a page of its own. */
static Z *stick(Tensor *of, int64_t size) {
    Z *z = ztensor(0, size, 0, 0, 0);
    for (int64_t at = 0; at < size; at += 8) {
        Singles first, second;
        for (int lane = 0; lane < 4; ++lane) first[lane] = element(of, at + lane), second[lane] = element(of, at + 4 + lane);
        __asm__("vcrnf %0,%1,%2,0,2" : "=v"(*(Codes *)(z->buffer + at / 64 * 2048 + at % 64)) : "v"(first), "v"(second));
    }
    return z;
}
/* `page` is the distance between two sticks, which is right at 2048. */
static Tensor *on_nnpa(int (*call)(Z *, Z *, Z *), Tensor *left, Tensor *right, int page) {
    Z *z = ztensor(0, left->size, 0, 0, 0);
    Tensor *result = like(left);
    call(stick(left, left->size), stick(right, left->size), z);
    for (int64_t at = 0; at < left->size; ++at) {
        Codes codes = *(Codes *)(z->buffer + at / 64 * page + at % 64 / 8 * 8);
        Singles halves[2];
        __asm__("vclfnh %0,%2,2,0\nvclfnl %1,%2,2,0" : "=&v"(halves[0]), "=&v"(halves[1]) : "v"(codes));
        ((float *)result->data)[at] = halves[at % 8 / 4][at % 4];
    }
    return result;
}

int zdnn_generate_quantized_transformed_desc(void *, long, void *), zdnnx_matmul_op(Z *, Z *, Z *, long, Z *);
int zdnn_transform_quantized_ztensor(Z *, long, long, long, void *);
int zdnnx_quantized_matmul_op(Z *, Z *, Z *, long, long, long, long, long, long, void *, Z *);
enum { AS_FLOATS, AS_BYTES, AS_WEIGHTS };

static uint16_t *cell(Z *z, int64_t rows, int64_t row, int64_t column) {
    return z->buffer + (column / 64 * ((rows + 31) / 32 * 32) + row) * 64 + column % 64;
}
/* Without data it stays empty. */
static Z *matrix(int transform, int64_t rows, int64_t columns, void *data, float scale, float offset) {
    Z *z = ztensor(1, rows, columns, 0, 0);
    z->scale = scale, z->offset = offset;
    if (transform == AS_FLOATS) {
        for (int64_t at = 0; data && at < rows * columns; ++at) {
            Singles value = {((float *)data)[at]};
            Codes codes;
            __asm__("vcrnf %0,%1,%1,0,2" : "=v"(codes) : "v"(value));
            *cell(z, rows, at / columns, at % columns) = codes[0];
        }
        return z;
    }
    zdnn_init_pre_transformed_desc(1, 251, z->given, rows, columns);
    zdnn_generate_quantized_transformed_desc(z->given, transform, z->transformed);
    zdnn_transform_quantized_ztensor(z, 1, -128, 127, data);
    return z;
}
static Tensor *unstick(Z *z, int64_t rows, int64_t columns, float gain) {
    Tensor *result = like(create(0, (int64_t[]){rows, columns}, 2, 1));
    for (int64_t at = 0; at < result->size; ++at) {
        Codes codes = {*cell(z, rows, at / columns, at % columns)};
        Singles value;
        __asm__("vclfnh %0,%1,2,0" : "=v"(value) : "v"(codes));
        ((float *)result->data)[at] = gain * value[0];
    }
    return result;
}

/* Weights have no shape here. A `gain` other than 1 is a planted fault. */
#define SIZES int64_t rows = x->shape[0], terms = x->shape[1], columns = w->size / terms
static Tensor *product(Tensor *x, Tensor *w, float gain) {
    SIZES;
    Z *y = matrix(AS_FLOATS, rows, columns, 0, 1, 0), *bias = matrix(AS_FLOATS, 1, columns, calloc(columns, 4), 1, 0);
    zdnnx_matmul_op(matrix(AS_FLOATS, rows, terms, x->data, 1, 0), matrix(AS_FLOATS, terms, columns, w->data, 1, 0), bias, 0, y);
    return unstick(y, rows, columns, gain);
}
/* As onnx-mlir's default: the weights are symmetric, and a bias takes out the other operand's offset. */
static Tensor *quantised_product(Tensor *x, Tensor *w, float gain) {
    SIZES;
    float *values = x->data, *weights = w->data, *bias = calloc(columns, 4), least = 0, most = 0, reach = 0;
    signed char *bytes = malloc(w->size);
    for (int64_t at = 0; at < x->size; ++at) least = fminf(least, values[at]), most = fmaxf(most, values[at]);
    for (int64_t at = 0; at < w->size; ++at) reach = fmaxf(reach, fabsf(weights[at]));
    float of_x = 255 / (most - least), of_w = 127 / reach, offset = rintf(-128 - least * of_x);
    for (int64_t at = 0; at < w->size; ++at) bias[at % columns] -= (bytes[at] = rintf(weights[at] * of_w)) * offset / of_x / of_w;
    Z *y = matrix(AS_FLOATS, rows, columns, 0, 1, 0), *a = matrix(AS_FLOATS, rows, terms, values, of_x, offset);
    Z *b = matrix(AS_WEIGHTS, terms, columns, bytes, of_w, 0), *c = matrix(AS_FLOATS, 1, columns, bias, 1, 0);
    zdnnx_quantized_matmul_op(a, b, c, 0, -128, 127, -1, 0, -1, 0, y);
    return unstick(y, rows, columns, gain);
}
static Tensor *integer_product(Tensor *x, Tensor *w, float gain) {
    SIZES;
    Z *y = matrix(AS_FLOATS, rows, columns, 0, 1, 0), *a = matrix(AS_BYTES, rows, terms, x->data, 1, 0);
    Z *b = matrix(AS_WEIGHTS, terms, columns, w->data, 1, 0), *c = matrix(AS_BYTES, 1, columns, calloc(columns, 1), 1, 0);
    zdnnx_quantized_matmul_op(a, b, c, 0, -128, 127, -1, 0, 0, 0, y);
    Tensor *result = unstick(y, rows, columns, gain);
    for (int64_t at = 0; at < result->size; ++at) ((int32_t *)result->data)[at] = ((float *)result->data)[at];
    return result->type = 6, result;
}
#endif
