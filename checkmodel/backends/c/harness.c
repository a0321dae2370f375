/* The C backend's main program: model WEIGHTS INPUTS OUTPUTS. All three files are little-endian.
   The last gets the outputs, and then the inputs as the model left them.
   source.py puts INPUTS, PORTS, LAYOUT, PARAMETERS and ARGUMENTS in front of this text. */
#include "guards.c"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

_Bool model_load(const char *path);
void model(PARAMETERS);
size_t read_little_endian(void *data, size_t size, size_t count, FILE *file);

static const struct { size_t size, count; } layout[PORTS] = {LAYOUT};

static void swap_if_big_endian(void *data, size_t size, size_t count) {
    const unsigned short one = 1;
    unsigned char *element = data;
    size_t index, byte;
    if (*(const unsigned char *)&one) return;
    for (index = 0; index < count; ++index, element += size) {
        for (byte = 0; byte < size / 2; ++byte) {
            unsigned char held = element[byte];
            element[byte] = element[size - 1 - byte];
            element[size - 1 - byte] = held;
        }
    }
}

size_t read_little_endian(void *data, size_t size, size_t count, FILE *file) {
    size_t got = fread(data, size, count, file);
    swap_if_big_endian(data, size, got);
    return got;
}

static void require(int holds, const char *what) {
    if (!holds) {
        perror(what);
        exit(1);
    }
}

/* Small temporaries lie on the stack. */
__attribute__((noinline)) static void poison_stack(void) {
    char room[1 << 18];
    void *(*volatile fill)(void *, int, size_t) = memset;
    fill(room, POISON, sizeof room);
}

int main(int argc, char **argv) {
    void *data[PORTS];
    FILE *file;
    int port, index;
    require(argc == 4 && model_load(argv[1]), "cannot load the weights");
    guard_start();
    require((file = fopen(argv[2], "rb")) != NULL, "cannot open the inputs");
    for (port = 0; port < PORTS; ++port) {
        size_t size = layout[port].size, count = layout[port].count;
        require((data[port] = guard_port(size * count, size, port, port < INPUTS, 1)) != NULL, "out of memory");
        if (port < INPUTS)
            require(read_little_endian(data[port], size, count, file) == count, "cannot read the inputs");
        else /* NaN: the model returns in silence when it cannot allocate, and that must not look like zeros. */
            memset(data[port], 0xFF, size * count);
    }
    fclose(file);
    poison_stack();
    model(ARGUMENTS(data));
    guard_check();
    require((file = fopen(argv[3], "wb")) != NULL, "cannot open the outputs");
    for (index = 0; index < PORTS; ++index) {
        size_t size = layout[port = (INPUTS + index) % PORTS].size, count = layout[port].count;
        swap_if_big_endian(data[port], size, count);
        require(fwrite(data[port], size, count, file) == count, "cannot write the outputs");
        free(data[port]);
    }
    require(fclose(file) == 0, "cannot write the outputs");
    return 0;
}
