/* What a model calls as it starts. No library may replace these: its own would refuse the constants that we swapped,
   or ask for the real accelerator. So the linker's --wrap sends the calls here. */
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* The file already has this machine's byte order, whatever the compiler noted. Vector code reads a little past the
   end of a tensor. That does no harm where the constants are part of a library, so here readable memory follows. */
_Bool __wrap_omMMapBinaryFile(void **base, const char *name, int64_t size, int64_t is_little_endian) {
    if (*base) return 1;
    int folder = open(getenv("OM_CONSTANT_PATH"), O_RDONLY), file = openat(folder, name, O_RDONLY);
    int is_whole = file >= 0 && lseek(file, 0, SEEK_END) >= size;
    void *room = mmap(NULL, size + (1 << 17), PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (!is_whole || (*base = mmap(room, size, PROT_READ, MAP_PRIVATE | MAP_FIXED, file, 0)) == MAP_FAILED) {
        fprintf(stderr, "cannot load %lld bytes of constants from %s\n", (long long)size, name);
        _exit(1); /* newer releases load from a constructor, and would go on without them */
    }
    close(file), close(folder);
    return 1;
}

void __wrap_omGetExternalConstantAddr(void **constant, void **base, int64_t offset) {
    *constant = (char *)*base + offset;
}

int64_t __wrap_OMInitCompatibleAccelNNPA(uint64_t version) { return 1; }

/* The names of releases after March 2026. */
_Bool __wrap_omLoadConstantData(void **, const char *, int64_t, int64_t)
    __attribute__((alias("__wrap_omMMapBinaryFile")));
_Bool __wrap_omUnloadConstantData(void **base, int64_t size) { return 1; }
void *__wrap_OMHugePageMalloc(size_t size) { return malloc(size); }
