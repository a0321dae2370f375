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
typedef float Singles __attribute__((vector_size(16)));
typedef uint16_t Codes __attribute__((vector_size(16)));
typedef struct { void *given, *transformed; uint64_t size; uint16_t *buffer; char is_transformed, rest[31]; uint32_t own[14]; } Z;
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
#endif
