/* CategoryMapper's look-up in the perfect hash table that the compiler built. The compiled code then checks that the
   key at the returned index is the one that it looked for. */
#include "runtime.h"

enum { FNV_PRIME = 16777619 };

/* FNV-1, from another start. The compiler hashed `char`, so this is built with the signedness of the compiler's. */
static uint32_t hash(const char *key, uint32_t seed) {
    uint32_t state = seed ?: FNV_PRIME;
    while (*key) state = state * FNV_PRIME ^ *key++;
    return state;
}

/* A bucket holds the seed of a second hash, or the complement of its only key's slot. `size` has 32 bits, and the
   compiled code does not extend them as these architectures require. */
static int64_t find(const char *key, const int32_t *buckets, const int32_t *slots, uint64_t size) {
    int32_t entry = buckets[hash(key, 0) % (uint32_t)size];
    return slots[entry < 0 ? (uint32_t)~entry : hash(key, entry) % (uint32_t)size];
}

REPLACEABLE int64_t find_index_str(const char *, const int32_t *, const int32_t *, uint64_t)
    __attribute__((alias("find")));

REPLACEABLE int64_t find_index_i64(int64_t key, const int32_t *buckets, const int32_t *slots, uint64_t size) {
    char digits[sizeof "-9223372036854775808"];
    sprintf(digits, "%ld", key);
    return find(digits, buckets, slots, size);
}
