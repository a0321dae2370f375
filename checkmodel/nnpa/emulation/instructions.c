/* NNPA's three conversion instructions, which qemu lacks.

   The first time that one of them traps, it is overwritten with a jump to a stub that does its work: a trap is far
   too slow for a loop over millions of weights. This file is compiled with -msoft-float, so that the compiler leaves
   the float and vector registers to the model. */
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

enum { PAGE = 4096, INSTRUCTION = 6, NINF = 0x7FFF, BIAS_DIFFERENCE = (127 - 31) << 9 };

/* A stub stores the operands here, and loads the first as its result. */
typedef union { uint32_t singles[8]; uint16_t codes[16]; } Operands;

static inline uint16_t narrowed(uint32_t single) {
    int32_t code = (int32_t)(((single & 0x7FFFFFFF) + 0x2000) >> 14) - BIAS_DIFFERENCE;
    return (code < 0 ? 0 : code > NINF ? NINF : code) | single >> 31 << 15;
}

static inline uint32_t widened(uint16_t code) {
    uint32_t size = code & NINF, sign = (uint32_t)(code >> 15) << 31;
    return sign | (size == 0 ? 0 : size == NINF ? 0x7FC00000 : (size + BIAS_DIFFERENCE) << 14);
}

static void vcrnf(Operands *operands) {
    for (int at = 0; at < 8; ++at) operands->codes[at] = narrowed(operands->singles[at]);
}

static void vclfnh(Operands *operands) {
    for (int at = 3; at >= 0; --at) operands->singles[at] = widened(operands->codes[at]);
}

static void vclfnl(Operands *operands) {
    for (int at = 0; at < 4; ++at) operands->singles[at] = widened(operands->codes[4 + at]);
}

/* What each stub is a copy of. It keeps every other register, and the condition code. */
extern const unsigned char stub_start[], stub_first[], stub_second[], stub_call[], stub_result[], stub_back[], stub_end[];
__asm__(".pushsection .rodata\n.balign 8\n.machine push\n.machine z13\n"
        "stub_start:  lay   %r15,-312(%r15)\n"
        "             stmg  %r0,%r14,160(%r15)\n"
        "stub_first:  vst   %v0,280(%r15)\n"
        "stub_second: vst   %v0,296(%r15)\n"
        "             ipm   %r6\n"
        "             la    %r2,280(%r15)\n"
        "stub_call:   brasl %r14,.\n"
        "             spm   %r6\n"
        "stub_result: vl    %v0,280(%r15)\n"
        "             lmg   %r0,%r14,160(%r15)\n"
        "             la    %r15,312(%r15)\n"
        "stub_back:   jg    .\n"
        "stub_end:\n.machine pop\n.popsection\n");

static unsigned char stubs[1 << 26] __attribute__((aligned(PAGE))), *next_stub = stubs;

static void set_register(unsigned char *instruction, int low_bits, int is_high) {
    instruction[1] |= low_bits << 4;
    instruction[4] |= is_high ? 8 : 0;
}

static void set_target(unsigned char *instruction, uintptr_t target) {
    int32_t halfwords = (intptr_t)(target - (uintptr_t)instruction) / 2;
    memcpy(instruction + 2, &halfwords, sizeof halfwords);
}

static int make_writable(unsigned char *start, size_t size) {
    size_t before = (uintptr_t)start % PAGE;
    return mprotect(start - before, before + size, PROT_READ | PROT_WRITE | PROT_EXEC) == 0;
}

/* Whether the instruction was one of the three, between float32 and DLFloat16. If so, it can now be run. */
int replace_instruction(unsigned char *site) {
    int formats = site[3] << 4 | site[4] >> 4;
    void (*work)(Operands *) = site[5] == 0x75 ? vcrnf : site[5] == 0x56 ? vclfnh : site[5] == 0x5E ? vclfnl : 0;
    size_t size = stub_end - stub_start;
    unsigned char *stub = next_stub;
    if (site[0] != 0xE6 || !work || formats != (work == vcrnf ? 0x020 : 0x002)) return 0;
    if (stub + size > stubs + sizeof stubs || !make_writable(stub, size) || !make_writable(site, INSTRUCTION)) return 0;
    next_stub += size;

    memcpy(stub, stub_start, size);
    set_register(stub + (stub_result - stub_start), site[1] >> 4, site[4] & 8);
    set_register(stub + (stub_first - stub_start), site[1] & 15, site[4] & 4);
    set_register(stub + (stub_second - stub_start), site[2] >> 4, site[4] & 2);
    set_target(stub + (stub_call - stub_start), (uintptr_t)work);
    set_target(stub + (stub_back - stub_start), (uintptr_t)site + INSTRUCTION);
    memcpy(site, stub_back, INSTRUCTION);
    set_target(site, (uintptr_t)stub);
    return 1;
}
