/* The entry points of LLVM's OpenMP that --parallel leads to.

   The threads of a team are coroutines. Each runs until it meets a barrier, so every run is the same, and only one at
   a time talks to the host. The odd ones go first: a thread that needs its neighbour's result, or that spills into
   its neighbour's share, then gives a wrong result whichever neighbour that is. races.c finds what order cannot show.

   Older LLVM does not extend an argument of 32 bits as these architectures require, so each is taken as a Word. */
#include <stdarg.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "races.h"
#include "runtime.h"

/* Few sizes in a model are multiples of 11. OMP_NUM_THREADS is not heeded, since schedulers set it to 1. */
enum { USUAL_TEAM = 11, LARGEST_TEAM = 255 };
enum { STACK = 8 << 20, STACK_GUARD = 1 << 20, FEWEST_WORDS = 8 };
enum { IN_CHUNKS = 33, IN_SHARES = 34, SCHEDULE_BITS = 0xFFFF };

typedef uint64_t Word;
typedef struct { void *body; Word *arguments; int count; } Region;
typedef struct { ucontext_t context; char *stack; int depth, asked_for, has_ended; } Thread;

static Thread outside, threads[LARGEST_TEAM], *self = &outside; /* `outside` runs the model, and schedules the others */
static Region shared;
static int team_size;

/* body(words[0], words[1], ...), which C cannot say for any count. There must be at least FEWEST_WORDS. */
void call_with_words(void *body, const Word *words, Word count);
#ifdef __s390x__ /* five in registers, and the rest above the callee's 160 bytes */
__asm__(".pushsection .text\n.balign 8\ncall_with_words:\n"
        "   stmg %r6,%r15,48(%r15)\n lgr %r11,%r15\n lgr %r1,%r2\n"
        "   sllg %r4,%r4,3\n sgr %r15,%r4\n aghi %r15,-160\n lghi %r5,40\n"
        "0: lg %r0,0(%r5,%r3)\n stg %r0,120(%r5,%r15)\n aghi %r5,8\n cgr %r5,%r4\n jl 0b\n"
        "   lmg %r2,%r6,0(%r3)\n basr %r14,%r1\n"
        "   lmg %r6,%r15,48(%r11)\n br %r14\n.popsection\n");
#else /* ppc64le: all above a header of 32 bytes, and eight in registers too */
__asm__(".pushsection .text\n.balign 8\ncall_with_words:\n"
        "   mflr 0\n std 0,16(1)\n std 31,-8(1)\n mr 31,1\n mr 12,3\n mr 11,4\n"
        "   sldi 6,5,3\n addi 6,6,63\n clrrdi 6,6,4\n neg 6,6\n stdux 1,1,6\n std 2,24(1)\n"
        "   mtctr 5\n addi 4,4,-8\n addi 6,1,24\n"
        "0: ldu 0,8(4)\n stdu 0,8(6)\n bdnz 0b\n"
        "   ld 3,0(11)\n ld 4,8(11)\n ld 5,16(11)\n ld 6,24(11)\n"
        "   ld 7,32(11)\n ld 8,40(11)\n ld 9,48(11)\n ld 10,56(11)\n"
        "   mtctr 12\n bctrl\n ld 2,24(1)\n"
        "   mr 1,31\n ld 31,-8(1)\n ld 0,16(1)\n mtlr 0\n blr\n.popsection\n");
#endif

/* As by default in LLVM's own, a region inside another has only the thread that met it. */
static int is_in_team(void) { return self != &outside && self->depth == 0; }

int omp_get_thread_num(void) { return is_in_team() ? self - threads : 0; }
int omp_get_num_threads(void) { return is_in_team() ? team_size : 1; }
int omp_get_max_threads(void) { return USUAL_TEAM; }
int __kmpc_global_thread_num(void *place) { return self == &outside ? 0 : self - threads; }
void __kmpc_push_num_threads(void *place, Word thread, Word count) { self->asked_for = count; }
void __kmpc_push_proc_bind(void *place, Word thread, Word policy) {}
void __kmpc_serialized_parallel(void *place, Word thread) { self->asked_for = 0, ++self->depth; }
void __kmpc_end_serialized_parallel(void *place, Word thread) { --self->depth; }

static void run_body(const Region *region) {
    int32_t in_program = __kmpc_global_thread_num(NULL), in_team = omp_get_thread_num();
    Word words[FEWEST_WORDS + region->count];
    words[0] = (Word)&in_program, words[1] = (Word)&in_team;
    memcpy(words + 2, region->arguments, region->count * sizeof(Word));
    call_with_words(region->body, words, FEWEST_WORDS + region->count);
}

static void run_thread(void) {
    run_body(&shared);
    self->has_ended = 1;
}

static void prepare(Thread *thread) {
    if (!thread->stack) {
        char *room = mmap(NULL, STACK_GUARD + STACK, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (room == MAP_FAILED || mprotect(thread->stack = room + STACK_GUARD, STACK, PROT_READ | PROT_WRITE))
            FAIL("there is no memory for a thread's stack");
    }
    thread->has_ended = thread->asked_for = 0;
    getcontext(&thread->context);
    thread->context.uc_stack = (stack_t){.ss_sp = thread->stack, .ss_size = STACK};
    thread->context.uc_link = &outside.context;
    makecontext(&thread->context, run_thread, 0);
}

/* Takes each thread to its next barrier, and returns how many ended instead. It is a function of its own so that its
   variables lie below the part of the stack that is watched. */
__attribute__((noinline)) static int run_to_barrier(void) {
    int ended = 0;
    for (int first = 1; first >= 0; --first)
        for (int number = first; number < team_size; number += 2) {
            self = &threads[number];
            swapcontext(&outside.context, &self->context);
            races_charge(number);
            ended += self->has_ended;
        }
    self = &outside;
    races_pass_barrier();
    return ended;
}

static void run_team(const Region *region, int size) {
    int ended = 0;
    shared = *region, team_size = size < LARGEST_TEAM ? size : LARGEST_TEAM;
    for (int number = 0; number < team_size; ++number) prepare(&threads[number]);
    races_watch(region->body, region->arguments);
    while (!ended) ended = run_to_barrier();
    if (ended < team_size)
        FAIL("%d of %d threads wait at a barrier that the others never reach", team_size - ended, team_size);
}

void __kmpc_fork_call(void *place, Word given_count, void *body, ...) {
    int count = given_count, size = self->asked_for > 0 ? self->asked_for : USUAL_TEAM;
    Word arguments[count + 1];
    Region region = {body, arguments, count};
    va_list given;
    va_start(given, body);
    for (int at = 0; at < count; ++at) arguments[at] = va_arg(given, Word);
    va_end(given);
    self->asked_for = 0;
    if (self == &outside) run_team(&region, size);
    else ++self->depth, run_body(&region), --self->depth;
}

void __kmpc_barrier(void *place, Word thread) {
    if (is_in_team()) swapcontext(&self->context, &outside.context);
}

/* 1 tells the thread to add its part to the shared result. That is no race, since it holds a lock. */
int __kmpc_reduce_nowait(void *place, Word thread, ...) {
    if (is_in_team()) races_charge(self - threads);
    return 1;
}
void __kmpc_end_reduce_nowait(void *place, Word thread, void *lock) {
    if (is_in_team()) races_excuse();
}
int __kmpc_reduce(void *place, Word thread, ...) { return __kmpc_reduce_nowait(place, thread); }
void __kmpc_end_reduce(void *place, Word thread, void *lock) {
    __kmpc_end_reduce_nowait(place, thread, lock);
    __kmpc_barrier(place, thread);
}

/* In iterations: where this thread starts, how many it runs, and how far it is to its next chunk. */
typedef struct { Word start, size, stride; int has_last; } Share;

static Share share_of(Word trips, Word schedule, int64_t chunk) {
    Word number = omp_get_thread_num(), team = omp_get_num_threads(), least = trips / team, extra = trips % team;
    if (schedule == IN_CHUNKS) {
        Word size = chunk < 1 ? 1 : chunk;
        return (Share){number * size, size, team * size, trips && (trips - 1) / size % team == number};
    }
    if (schedule != IN_SHARES) FAIL("checkmodel's OpenMP has no schedule %lu", schedule);
    Word start = number * least + (number < extra ? number : extra), size = least + (number < extra);
    return (Share){start, size, trips, size && start + size == trips};
}

/* Both bounds are included. MLIR gives an empty loop as 0 to the largest unsigned number, which wraps to 0 trips. */
#define STATIC_INIT(suffix, Bound, Signed, Unsigned)                                                                   \
    void __kmpc_for_static_init_##suffix(void *place, Word thread, Word schedule, int32_t *has_last, Bound *lower,     \
                                         Bound *upper, Signed *stride, Word given_step, Word chunk) {                  \
        Signed step = given_step;                                                                                      \
        Bound least = step > 0 ? *lower : *upper, most = step > 0 ? *upper : *lower;                                   \
        Unsigned trips = most < least ? 0 : ((Unsigned)most - least) / (Unsigned)(step > 0 ? step : -step) + 1;        \
        Share share = share_of(trips, schedule & SCHEDULE_BITS, (Signed)chunk);                                        \
        if (trips) *lower += share.start * step, *upper = *lower + (share.size - 1) * step;                            \
        *stride = share.stride * step, *has_last = share.has_last;                                                     \
    }
STATIC_INIT(4, int32_t, int32_t, uint32_t)
STATIC_INIT(4u, uint32_t, int32_t, uint32_t)
STATIC_INIT(8, int64_t, int64_t, uint64_t)
STATIC_INIT(8u, uint64_t, int64_t, uint64_t)
void __kmpc_for_static_fini(void *place, Word thread) {}
