/* The allocator of compiled code that runs in a process of its own. guards.py is the other end.

   It poisons fresh memory. Where CHECKMODEL_GUARDS is set, each block also gets a mapping between two zones that
   cannot be touched, and lies flush with one of them. A touch is reported and then allowed, so the run goes on.

   A main program includes this file and calls `guard_start`. The linker's --wrap sends the calls here, or with
   GUARD_WHOLE_PROCESS the dynamic linker does. It may be built with the flags under test, and heeds as few as it can. */
#pragma GCC system_header
#ifndef __clang__
#pragma GCC push_options
#pragma GCC optimize("O0")
#endif
#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef GUARD_WHOLE_PROCESS
#define OURS(name) name
#define CALL_OURS(name) name
#define REAL(name) __libc_##name
#else
#define OURS(name) __attribute__((used)) __wrap_##name
#define CALL_OURS(name) __wrap_##name
#define REAL(name) __real_##name
#endif
void *REAL(malloc)(size_t), *REAL(calloc)(size_t, size_t), *REAL(realloc)(void *, size_t), REAL(free)(void *);
void *REAL(memalign)(size_t, size_t);

enum { POISON = 0x7F };       /* as a float of any width it is huge or NaN, and as an index it is out of range */
enum { ZONE = 1 << 18 };      /* a multiple of every page size */
enum { MOST_BLOCKS = 16384 }; /* each takes up to three mappings, and Linux allows 65,530 by default */
enum { NO_PORT = -1, MALLOC_ALIGNMENT = 16 };

typedef struct {
    char *mapping, *data;
    size_t pages, size, alignment; /* `pages` is the bytes between the zones */
    long port, serial;
    int is_input, is_reported;
} Block;

/* With `slack`, only blocks of one port and size are guarded, and they lie that far from their zone. */
static struct { long report, is_for_all, is_at_start, slack, port, size; } plan;
static Block blocks[MOST_BLOCKS];
static int is_guarding, block_count, table_lock;
static struct sigaction earlier_handler;

/* For a part of the program that wants to know which blocks of malloc's are in use. */
void (*guard_on_malloc)(void *, size_t), (*guard_on_free)(void *);

static void lock_table(void) {
    while (__sync_lock_test_and_set(&table_lock, 1)) sched_yield();
}
static void unlock_table(void) { __sync_lock_release(&table_lock); }
static size_t rounded_up(size_t size, size_t step) { return (size + step - 1) / step * step; }

static void tell(const char *line) {
    if (write((int)plan.report, line, strlen(line)) < 0) _exit(1);
}

/* Only the first of each kind. Its block stays mapped, so that no other gets its address. */
static void report(Block *block, const char *address, int is_write) {
    static char is_told[2][2][2];
    char line[160], *told = &is_told[is_write][block->is_input][address < block->data];
    if (*told) return;
    *told = block->is_reported = 1;
    snprintf(line, sizeof line, "%s %ld %d %zu %zu %zu %ld\n", is_write ? "write" : "read", block->port,
             block->is_input, (size_t)block->data, block->size, block->alignment, (long)(address - block->data));
    tell(line);
}

/* Not every processor says whether it was a write. So the zone is opened for reading, and a write faults again. */
static void on_fault(int number, siginfo_t *info, void *context) {
    static __thread long opened;
    char *address = info->si_addr;
    int index, is_ours = 0, error = errno;
    lock_table();
    for (index = 0; index < block_count && info->si_code > 0 && !is_ours; ++index) {
        Block *block = &blocks[index];
        int is_after = address >= block->mapping + ZONE;
        char *zone = block->mapping + (is_after ? ZONE + block->pages : 0);
        if (address >= zone && address < zone + ZONE) {
            int is_write = opened == 2 * block->serial + is_after;
            opened = is_write ? 0 : 2 * block->serial + is_after;
            report(block, address, is_write);
            is_ours = !mprotect(zone, ZONE, is_write ? PROT_READ | PROT_WRITE : PROT_READ);
        }
    }
    unlock_table();
    if (!is_ours) {
        sigaction(number, &earlier_handler, NULL);
        if (info->si_code <= 0) raise(number); /* it was sent, so it would not come again */
    }
    errno = error;
}

/* Alignment leaves a few bytes between a block and its zone. A write there shows in their poison. */
static void check_gap(Block *block) {
    size_t end = plan.slack ? 0 : rounded_up(block->size, block->alignment);
    while (end > block->size && block->data[end - 1] == POISON) --end;
    if (end > block->size) report(block, block->data + end - 1, 1);
}

/* NULL if the plan does not guard it, or if that cannot be done. */
static void *guarded(size_t size, size_t alignment, long port, int is_input) {
    static long serials, has_given_up;
    size_t page, room;
    Block block = {0};
    if (!is_guarding || !(plan.is_for_all || is_input) || size > (size_t)-1 / 2) return NULL;
    if (plan.slack && (port != plan.port || size != (size_t)plan.size)) return NULL;
    page = (size_t)sysconf(_SC_PAGESIZE), room = rounded_up(size, alignment);
    block.pages = rounded_up(room + plan.slack, page);
    block.size = size, block.alignment = alignment, block.port = port, block.is_input = is_input;
    lock_table();
    block.mapping = block_count == MOST_BLOCKS || alignment > page
                        ? MAP_FAILED
                        : mmap(NULL, block.pages + 2 * ZONE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (block.mapping == MAP_FAILED ||
        (block.pages && mprotect(block.mapping + ZONE, block.pages, PROT_READ | PROT_WRITE))) {
        if (block.mapping != MAP_FAILED) munmap(block.mapping, block.pages + 2 * ZONE);
        if (!has_given_up++) tell("unguarded\n");
    } else {
        block.data = block.mapping + ZONE + (plan.is_at_start ? plan.slack : block.pages - room - plan.slack);
        block.serial = ++serials;
        memset(block.data, POISON, room);
        blocks[block_count++] = block;
    }
    unlock_table();
    return block.data;
}

static Block *block_at(void *memory) {
    int index = block_count;
    while (index--)
        if (blocks[index].data == memory) return &blocks[index];
    return NULL;
}

static void *poisoned(void *memory, size_t size) { return memory ? memset(memory, POISON, size) : NULL; }

void *OURS(malloc)(size_t size) {
    void *memory = guarded(size, MALLOC_ALIGNMENT, NO_PORT, 0);
    if (!memory) memory = poisoned(REAL(malloc)(size), size);
    if (memory && guard_on_malloc) guard_on_malloc(memory, size);
    return memory;
}

void *OURS(calloc)(size_t count, size_t size) {
    void *memory = size && count > (size_t)-1 / size ? NULL : guarded(count * size, MALLOC_ALIGNMENT, NO_PORT, 0);
    return memory ? memset(memory, 0, count * size) : REAL(calloc)(count, size);
}

void *OURS(memalign)(size_t alignment, size_t size) {
    void *memory = guarded(size, alignment < MALLOC_ALIGNMENT ? MALLOC_ALIGNMENT : alignment, NO_PORT, 0);
    return memory ? memory : poisoned(REAL(memalign)(alignment, size), size);
}

void *OURS(aligned_alloc)(size_t alignment, size_t size) { return CALL_OURS(memalign)(alignment, size); }

int OURS(posix_memalign)(void **memory, size_t alignment, size_t size) {
    return (*memory = CALL_OURS(memalign)(alignment, size)) ? 0 : ENOMEM;
}

void OURS(free)(void *memory) {
    Block *block = NULL;
    if (memory && guard_on_free) guard_on_free(memory);
    if (is_guarding && memory) {
        lock_table();
        if ((block = block_at(memory))) {
            check_gap(block);
            if (!block->is_reported) munmap(block->mapping, block->pages + 2 * ZONE);
            *block = blocks[--block_count];
        }
        unlock_table();
    }
    if (!block) REAL(free)(memory);
}

void *OURS(realloc)(void *memory, size_t size) {
    Block *block;
    size_t kept;
    void *moved;
    if (!memory) return CALL_OURS(malloc)(size);
    lock_table();
    block = block_at(memory);
    kept = block && block->size < size ? block->size : size;
    unlock_table();
    if (!block && guard_on_free) guard_on_free(memory);
    if (!block) return REAL(realloc)(memory, size);
    if ((moved = CALL_OURS(malloc)(size))) memcpy(moved, memory, kept), CALL_OURS(free)(memory);
    return moved;
}

/* Room for an input or an output, to be freed with `free`. A caller owes the code no spare bytes, so one that is
   guarded has none, and is aligned only to its elements. `spare` is for one that is not. */
void *guard_port(size_t size, size_t element_size, long port, int is_input, size_t spare) {
    void *memory = guarded(size, element_size, port, is_input);
    return memory ? memory : REAL(memalign)(64, size + spare);
}

/* After a run, for the blocks that it has not freed. */
void guard_check(void) {
    int index;
    lock_table();
    for (index = 0; index < block_count; ++index) check_gap(&blocks[index]);
    unlock_table();
}

static void guard_start(void) {
    const char *text = getenv("CHECKMODEL_GUARDS");
    struct sigaction handler = {0};
    if (!text || sscanf(text, "%ld %ld %ld %ld %ld %ld", &plan.report, &plan.is_for_all, &plan.is_at_start,
                        &plan.slack, &plan.port, &plan.size) != 6)
        return;
    handler.sa_sigaction = on_fault, handler.sa_flags = SA_SIGINFO;
    is_guarding = !sigaction(SIGSEGV, &handler, &earlier_handler);
}

#ifndef __clang__
#pragma GCC pop_options
#endif
