// The launch plan of a built library, as tables. The other C files follow this one.

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <sched.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "header.h"

typedef void kernel_entry(const int64_t *arguments, int64_t first, int64_t end, char *scratch);

// Every size is a term: a number, an axis `b` of input `a`, a symbol that a step sets, or an operation on the earlier
// terms `a` and `b`.
struct term {
    enum { NUMBER, MEASURED, AXIS, ADD, MULTIPLY, DIVIDE, MINIMUM, MAXIMUM, BROADCAST } kind;
    int64_t a, b;
};

// The terms of its sizes are a run of `axes`.
struct shape {
    int first, rank;
};

struct port {
    const char *name, *type;
    int dtype, element_size;
    struct shape shape;
    // In a plan with steps, an output's register.
    int buffer;
    // Where the weights file has an input's default, or -1.
    int64_t fallback;
    struct shape fallback_shape;
};

// An output that continues an input along an axis. If the term `room` is not 0, the two are one buffer, which is laid out
// as if that axis had so many places.
struct join {
    int input, output, axis, room;
    // Whether a run that fails may have moved the old elements.
    bool slides;
};

struct fact {
    enum { EQUAL, AT_MOST, BROADCASTS } kind;
    int a, b;
    const char *text;
};

struct extent {
    struct shape shape;
    const char *node;
};

struct symbol {
    int term;
    const char *name;
};

// `at` is a position for an input or output, an offset in the file or the packed weights, and a term for the arena.
// What a block reads from or writes to a register has that register's number.
struct buffer {
    enum { UNUSED, INPUT, OUTPUT, STORED, PACKED, ARENA, REGISTER } kind;
    int64_t at;
};

// A tensor of the file that nothing reads after this launch of the set-up. They are in the order of the launches.
struct spent {
    int launch;
    int64_t at, size;
};

// A term, plus the address of `buffer` unless that is -1.
struct argument {
    int buffer, term;
};

struct launch {
    kernel_entry *kernel;
    int first_argument, arguments;
    int tasks, flops, bytes;
    // Unless this buffer then holds INT64_MIN, it holds a value that ends the run; -1 for none.
    int flag;
    // The term for the size of the axis that such a value is a position in, or -1 if it is a divisor.
    int size;
    const char *node;
};

// An output of a block, with the term for its size in bytes. It is copied to its register unless the buffer lies there.
struct result {
    int buffer, to, size;
};

// Rows of another table.
struct rows {
    int first, end;
};

// The first block is the plan itself. It has no launches if the plan has steps, which run the others.
struct block {
    struct rows facts, extents, buffers, launches, results;
    int arena;
};

// Each table ends in a row of zeros that its count leaves out, as C has no empty arrays.
/* TABLES */
