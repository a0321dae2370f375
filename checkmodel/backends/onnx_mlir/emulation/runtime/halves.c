/* Conversions of float16. LLVM's code calls them, and gcc 12 has none for these architectures. */
#include <math.h>

#include "runtime.h"

typedef union { float number; uint32_t bits; } Single;

static float from_half(uint16_t half) {
    int exponent = half >> 10 & 31, fraction = half & 1023;
    float size = exponent == 31 ? (fraction ? NAN : INFINITY)
                 : exponent     ? ldexpf(fraction + 1024, exponent - 25)
                                : ldexpf(fraction, -24);
    return half >> 15 ? -size : size;
}

/* To the nearest, with ties to even. A fraction that rounds up to 2048 carries into the exponent by itself. */
static uint16_t to_half(double number) {
    uint16_t sign = signbit(number) ? 0x8000 : 0;
    double size = fabs(number);
    if (!(size < 65520)) return sign | (isnan(number) ? 0x7E00 : 0x7C00);
    int exponent = size < 0x1p-14 ? -14 : ilogb(size);
    return sign | (((exponent + 14) << 10) + (int)rint(ldexp(size, 10 - exponent)));
}

#ifdef __s390x__ /* where a half travels in the top of a float's register */
typedef float Half;
static Half passed(uint16_t half) { return (Single){.bits = (uint32_t)half << 16}.number; }
static uint16_t received(Half half) { return (Single){half}.bits >> 16; }
#else
typedef uint16_t Half;
static Half passed(uint16_t half) { return half; }
static uint16_t received(Half half) { return half; }
#endif

REPLACEABLE float __extendhfsf2(Half half) { return from_half(received(half)); }
REPLACEABLE double __extendhfdf2(Half half) { return from_half(received(half)); }
REPLACEABLE Half __truncsfhf2(float number) { return passed(to_half(number)); }
REPLACEABLE Half __truncdfhf2(double number) { return passed(to_half(number)); }

/* Older LLVM has other names, and always passes an integer. */
REPLACEABLE float __gnu_h2f_ieee(uint16_t half) { return from_half(half); }
REPLACEABLE uint16_t __gnu_f2h_ieee(float number) { return to_half(number); }
