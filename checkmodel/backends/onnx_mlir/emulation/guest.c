/* The guest's main program: guest COMMANDS REPLIES, where both are descriptors of pipes. guest.py is the other end.
   WITH_LIBRARY, it is not linked with the model: guest LIBRARY COMMANDS REPLIES.

   It does as the host says. While the model runs, a call of zDNN goes to the host, which may read and write memory
   before it answers. All numbers are 64 bits wide and in this machine's byte order. */
#define _GNU_SOURCE
#include "guards.c"

#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <ucontext.h>
#include <unistd.h>

typedef uint64_t Word;
enum { READ, WRITE, CALL, RESUME, FIND };
enum { RETURNED, ASKS, ILLEGAL };
static const Word MARK = 0x636865636B6D646C;
static int commands, replies;

/* A system call does not fault, so this does in its place. It survives only if a guard page takes the blame. */
static void touch(volatile char *data, Word size, int is_write) {
    for (Word at = 0; at < size; at += 4096 - (Word)(data + at) % 4096) {
        char byte = data[at];
        if (is_write) data[at] = byte;
    }
}

static void move(int descriptor, void *data, Word size) {
    int has_touched = 0;
    for (char *at = data; size;) {
        ssize_t moved = descriptor == commands ? read(commands, at, size) : write(replies, at, size);
        if (moved < 0 && errno == EFAULT) {
            fprintf(stderr, "%llu bytes at %p are not memory that can be used\n", (unsigned long long)size, at);
            if (has_touched++) raise(SIGSEGV);
            touch(at, size, descriptor == commands);
            continue;
        }
        if (moved <= 0) _exit(1);
        at += moved, size -= moved;
    }
}

static void send(Word kind, const Word *words, int count) {
    Word message[16] = {MARK, kind};
    memcpy(message + 2, words, count * sizeof *words);
    move(replies, message, sizeof message);
}

static Word serve(void) {
    for (;;) {
        Word command[6];
        move(commands, command, sizeof command);
        if (command[0] == RESUME) return command[1];
        if (command[0] == CALL) {
            errno = 0;
            Word result = ((Word(*)(Word, Word, Word, Word))command[1])(command[2], command[3], command[4], command[5]);
            Word error = errno;
            fflush(NULL);
            send(RETURNED, (Word[]){result, error}, 2);
#ifdef WITH_LIBRARY
        } else if (command[0] == FIND) {
            char name[command[1]];
            move(commands, name, sizeof name);
            send(RETURNED, (Word[]){(Word)dlsym(RTLD_DEFAULT, name)}, 1);
#endif
        } else {
            move(command[0] == READ ? replies : commands, (void *)command[1], command[2]);
        }
    }
}

/* One signature fits every call of zDNN, variadic ones too: a float travels in a register of its own. */
#define ASK(name)                                                                                                      \
    Word name(Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h, Word i, Word j, Word k, float number) {  \
        uint32_t bits;                                                                                                 \
        memcpy(&bits, &number, sizeof bits);                                                                           \
        send(ASKS, (Word[]){(Word)name, bits, a, b, c, d, e, f, g, h, i, j, k}, 13);                                   \
        return serve();                                                                                                \
    }
#ifdef WITH_NNPA
#include "calls.h"
#endif

static void on_illegal_instruction(int number, siginfo_t *info, void *context) {
#ifdef WITH_NNPA
    int replace_instruction(unsigned char *site);
    if (replace_instruction(info->si_addr)) {
        ((ucontext_t *)context)->uc_mcontext.psw.addr = (Word)info->si_addr;
        return;
    }
#endif
    send(ILLEGAL, (Word[]){(Word)info->si_addr}, 1);
    _exit(1);
}

/* For the host, which calls functions by address. */
void *guest_allocate(size_t size) { return malloc(size); }
void *guest_input(size_t size, size_t element_size, long port) {
    return guard_port(size, element_size, port, 1, 512); /* vector code reads on */
}
void guest_free(void *memory) { free(memory); }
size_t guest_length(const char *text) { return strlen(text); }

int main(int argc, char **argv) {
    if (argc < 3) return 2;
    commands = atoi(argv[argc - 2]), replies = atoi(argv[argc - 1]);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}); /* qemu would leave a core file in the user's folder */
#ifdef WITH_LIBRARY
    if (!dlopen(argv[1], RTLD_NOW | RTLD_GLOBAL)) {
        fprintf(stderr, "cannot load the compiled library: %s\n", dlerror());
        return 1;
    }
#else
    sigaction(SIGILL, &(struct sigaction){.sa_sigaction = on_illegal_instruction, .sa_flags = SA_SIGINFO}, NULL);
#endif
    guard_start();
    serve();
}
