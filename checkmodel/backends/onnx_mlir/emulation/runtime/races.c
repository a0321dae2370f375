/* Finds memory that two threads change with no barrier between them, such as a scratch buffer that should have been
   private. Threads that take turns would each use it undisturbed, and give the right result.

   After each turn, memory is compared with a copy. To keep that quick, it looks only where scratch buffers are: at the
   caller's stack, and at the start of the newest blocks. */
#include "races.h"

#include "runtime.h"

enum { MOST_BLOCKS = 1024, WATCHED_BLOCKS = 48, OF_A_BLOCK = 1 << 14, OF_THE_STACK = 1 << 18 };
enum { WATCHED_BYTES = WATCHED_BLOCKS * OF_A_BLOCK + OF_THE_STACK };
enum { RUNS_ALL_WATCHED = 32, COUNTERS = 4093 };

typedef uint64_t __attribute__((may_alias)) Word;
typedef struct { unsigned char *start; size_t size; } Block;
typedef struct { Block block; size_t size, offset; } Span; /* its first `size` bytes are at `offset` in the arrays */

static Block blocks[MOST_BLOCKS]; /* those in use, the newest last */
static Span spans[1 + WATCHED_BLOCKS]; /* the stack, and then blocks */
static int block_count, span_count;
static size_t watched_bytes;
static _Alignas(Word) unsigned char copies[WATCHED_BYTES], writers[WATCHED_BYTES]; /* a thread's number plus 1 */

extern void (*guard_on_malloc)(void *, size_t), (*guard_on_free)(void *), *__libc_stack_end;

static void drop_block(int at) { memmove(blocks + at, blocks + at + 1, (--block_count - at) * sizeof *blocks); }

static void on_malloc(void *start, size_t size) {
    if (block_count == MOST_BLOCKS) drop_block(0);
    blocks[block_count++] = (Block){start, size};
}

static void on_free(void *start) {
    int at = block_count - 1;
    while (at >= 0 && blocks[at].start != start) --at;
    if (at >= 0) drop_block(at);
    for (at = 0; at < span_count; ++at)
        if (spans[at].block.start == start) spans[at].size = 0;
}

__attribute__((constructor)) static void observe_allocator(void) {
    guard_on_malloc = on_malloc, guard_on_free = on_free;
}

static void add_span(Block block, size_t most) {
    size_t size = block.size < most ? block.size : most;
    spans[span_count++] = (Span){block, size, watched_bytes};
    watched_bytes += (size + sizeof(Word) - 1) / sizeof(Word) * sizeof(Word);
}

/* A region inside a loop may run a million times, so after a while only each power of two is watched. */
static int is_due(const void *region) {
    static uint64_t counters[COUNTERS];
    uint64_t runs = ++counters[(uintptr_t)region % COUNTERS];
    return runs <= RUNS_ALL_WATCHED || !(runs & (runs - 1));
}

void races_watch(const void *region, void *stack) {
    span_count = watched_bytes = 0;
    if (!is_due(region)) return;
    add_span((Block){stack, (char *)__libc_stack_end - (char *)stack}, OF_THE_STACK);
    for (int at = block_count - 1; at >= 0 && span_count <= WATCHED_BLOCKS; --at) add_span(blocks[at], OF_A_BLOCK);
    races_excuse();
    races_pass_barrier();
}

static void report(const Span *span, size_t at, int earlier, int thread) {
    char where[80] = "a variable on their caller's stack";
    if (span != spans) snprintf(where, sizeof where, "byte %zu of a block of %zu bytes", at, span->block.size);
    FAIL("data race: threads %d and %d both write to %s, with no barrier between them", earlier, thread, where);
}

void races_charge(int thread) {
    for (const Span *span = spans; span < spans + span_count; ++span) {
        unsigned char *now = span->block.start, *copy = copies + span->offset, *writer = writers + span->offset;
        for (size_t at = 0, size = span->size; at < size; ++at) {
            while (at % sizeof(Word) == 0 && at + sizeof(Word) < size && *(Word *)(now + at) == *(Word *)(copy + at))
                at += sizeof(Word);
            if (now[at] == copy[at]) continue;
            if (writer[at] && writer[at] != thread + 1) report(span, at, writer[at] - 1, thread);
            copy[at] = now[at], writer[at] = thread + 1;
        }
    }
}

void races_excuse(void) {
    for (const Span *span = spans; span < spans + span_count; ++span)
        memcpy(copies + span->offset, span->block.start, span->size);
}

void races_pass_barrier(void) { memset(writers, 0, watched_bytes); }
