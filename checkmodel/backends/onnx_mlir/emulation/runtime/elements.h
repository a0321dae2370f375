/* Comparing the elements of a tensor, whatever their type. */
#include "runtime.h"

typedef enum { LESS = -1, EQUAL, GREATER, UNORDERED } Relation;
typedef struct { const char *data; int type, width; } Elements;

/* The type is the one that the compiled code names, even where that has lost the `unsigned`. */
static Elements elements_of(Tensor *tensor, const char *operator) {
    static const int widths[] = {[BOOL] = 1, [INT8] = 1, [UINT8] = 1, [INT16] = 2, [UINT16] = 2, [FLOAT16] = 2,
                                 [INT32] = 4, [UINT32] = 4, [FLOAT] = 4, [INT64] = 8, [UINT64] = 8, [DOUBLE] = 8};
    int type = omTensorGetDataType(tensor);
    if (type < FLOAT || type > UINT64 || !widths[type]) LACKS("%s for the element type %d", operator, type);
    return (Elements){omTensorGetDataPtr(tensor), type, widths[type]};
}

/* Not its value, but a number that compares as its value does. */
static float rank_of_half(uint16_t half) {
    float size = (half & 0x7FFF) > 0x7C00 ? __builtin_nanf("") : half & 0x7FFF;
    return half >> 15 ? -size : size;
}

#define RELATION(a, b) ((a) < (b) ? LESS : (a) > (b) ? GREATER : (a) == (b) ? EQUAL : UNORDERED)
#define AT(Type, place) ((const Type *)elements->data)[place]

static Relation relation(const Elements *elements, int64_t a, int64_t b) {
    switch (elements->type) {
    case FLOAT16: return RELATION(rank_of_half(AT(uint16_t, a)), rank_of_half(AT(uint16_t, b)));
    case FLOAT: return RELATION(AT(float, a), AT(float, b));
    case DOUBLE: return RELATION(AT(double, a), AT(double, b));
    case INT8: return RELATION(AT(int8_t, a), AT(int8_t, b));
    case INT16: return RELATION(AT(int16_t, a), AT(int16_t, b));
    case INT32: return RELATION(AT(int32_t, a), AT(int32_t, b));
    case INT64: return RELATION(AT(int64_t, a), AT(int64_t, b));
    case UINT16: return RELATION(AT(uint16_t, a), AT(uint16_t, b));
    case UINT32: return RELATION(AT(uint32_t, a), AT(uint32_t, b));
    case UINT64: return RELATION(AT(uint64_t, a), AT(uint64_t, b));
    default: return RELATION(AT(uint8_t, a), AT(uint8_t, b));
    }
}
