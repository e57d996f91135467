// A stand-in for NVIDIA's driver. It runs no kernels, but ends the process on any call that the driver API's
// documentation forbids, and on a leak. It lists each call on standard error, and each launch's blocks.
//
// MOCK_FAIL=N fails the Nth call that can fail. MOCK_VERSION, MOCK_DEVICES and MOCK_CAPABILITY describe the machine.
// It has none of the functions that capture a stream, which another thread could spoil.
//
// A test may stand in for another framework: `mock_use` queues work of its own on some memory, which rulec must then wait
// for. `mock_copied` has the bytes that have gone up, down and from one place on the device to another.

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum Kind { FREED, MEMORY, PINNED, MODULE, FUNCTION, STREAM, GRAPH, NODE, RECORDING };

typedef struct Object {
    enum Kind kind;
    char *bytes;
    // For a function, its parameters, its threads and the shared memory that it may have. For a graph, its nodes that
    // wait for no other.
    size_t size, threads, shared;
    // A function's module, and a node's function. For memory, the stream of work that is not rulec's.
    struct Object *other;
    int busy, launched;
} Object;

static Object objects[4096], *end = objects;
static int started, retained, calls, context;
static _Thread_local int depth;
size_t mock_copied[3];

#define DEFAULT_STREAM ((Object *)1)

#define REQUIRE(condition) ((condition) ? (void)0 : (fprintf(stderr, "%s needs %s\n", __func__, #condition), _Exit(70)))
#define MAY_FAIL if (fprintf(stderr, "%s\n", __func__), ++calls == setting("MOCK_FAIL", 0)) return 700
#define CAPABILITY setting("MOCK_CAPABILITY", 80)
#define IN_CONTEXT REQUIRE(depth > 0 && retained > 0)

static int setting(const char *name, int usual) { return getenv(name) ? atoi(getenv(name)) : usual; }

static Object *make(enum Kind kind) {
    REQUIRE(end < objects + 4096);
    end->kind = kind;
    return end++;
}

static int is(Object *object, enum Kind kind) { return object >= objects && object < end && object->kind == kind; }

static int destroy(Object *object, enum Kind kind) {
    IN_CONTEXT;
    REQUIRE(is(object, kind));
    int may_be_in_use = kind != GRAPH && (kind != MODULE || object->launched);
    for (Object *stream = objects; stream < end; stream++) REQUIRE(!may_be_in_use || !stream->busy);
    object->kind = FREED;
    return 0;
}

static Object *holder(enum Kind kind, uint64_t address, size_t size) {
    for (Object *at = objects; at < end; at++)
        if (at->kind == kind && address >= (uint64_t)at->bytes && address + size <= (uint64_t)at->bytes + at->size)
            return at;
    return NULL;
}

// Memory that no other framework has work on.
static int is_ready(uint64_t address, size_t size) {
    Object *memory = holder(MEMORY, address, size);
    return memory && !memory->other;
}

void mock_use(uint64_t address, Object *stream) {
    REQUIRE(holder(MEMORY, address, 1) && (stream == DEFAULT_STREAM || is(stream, STREAM)));
    holder(MEMORY, address, 1)->other = stream;
}

// With none, of every stream.
static void end_work(Object *stream) {
    for (Object *at = objects; at < end; at++)
        if (at->kind == MEMORY && (!stream || at->other == stream)) at->other = NULL;
}

__attribute__((destructor)) static void finish(void) {
    for (Object *object = objects; object < end; object++)
        REQUIRE(object->kind == FREED || object->kind == FUNCTION || object->kind == NODE);
    REQUIRE(retained == 0 && depth == 0);
}

int cuGetErrorName(int code, const char **text) { return *text = code == 700 ? "CUDA_ERROR_MOCK" : NULL, !*text; }
int cuGetErrorString(int code, const char **text) { return *text = code == 700 ? "as asked" : NULL, !*text; }
int cuDriverGetVersion(int *version) { MAY_FAIL; return *version = setting("MOCK_VERSION", 12080), 0; }
int cuInit(unsigned flags) { REQUIRE(flags == 0); MAY_FAIL; return started = 1, 0; }
int cuDeviceGetCount(int *count) { REQUIRE(started); MAY_FAIL; return *count = setting("MOCK_DEVICES", 1), 0; }

int cuDeviceGet(int *device, int ordinal) {
    REQUIRE(started && ordinal < setting("MOCK_DEVICES", 1));
    MAY_FAIL;
    return *device = 7, 0;
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    REQUIRE(device == 7 && (attribute == 75 || attribute == 76));
    MAY_FAIL;
    return *value = attribute == 75 ? CAPABILITY / 10 : CAPABILITY % 10, 0;
}

int cuDevicePrimaryCtxRetain(void **handle, int device) {
    REQUIRE(device == 7);
    MAY_FAIL;
    return retained++, *handle = &context, 0;
}

int cuDevicePrimaryCtxRelease_v2(int device) { REQUIRE(device == 7 && retained > 0); return retained--, 0; }
int cuCtxPushCurrent_v2(void *handle) { REQUIRE(handle == &context && retained > 0); return depth++, 0; }
int cuCtxPopCurrent_v2(void **handle) { IN_CONTEXT; return depth--, *handle = &context, 0; }

int cuMemAlloc_v2(uint64_t *address, size_t size) {
    IN_CONTEXT;
    REQUIRE(size > 0);
    MAY_FAIL;
    Object *memory = make(MEMORY);
    memory->bytes = memset(aligned_alloc(256, (size + 255) / 256 * 256), 0xff, memory->size = size);
    return *address = (uint64_t)memory->bytes, 0;
}

int cuMemFree_v2(uint64_t address) { REQUIRE(is_ready(address, 1)); return destroy(holder(MEMORY, address, 1), MEMORY); }

int cuPointerGetAttribute(int *ordinal, int attribute, uint64_t address) {
    REQUIRE(attribute == 9);
    return *ordinal = 0, !holder(MEMORY, address, 1);
}

int cuMemHostAlloc(void **start, size_t size, unsigned flags) {
    IN_CONTEXT;
    REQUIRE(size > 0 && flags == 0);
    MAY_FAIL;
    Object *memory = make(PINNED);
    return *start = memory->bytes = malloc(memory->size = size), 0;
}

int cuMemFreeHost(void *start) { return destroy(holder(PINNED, (uint64_t)start, 1), PINNED); }

int cuModuleLoadDataEx(Object **module, const char *ptx, unsigned count, int *options, void **values) {
    IN_CONTEXT;
    REQUIRE(count == 2 && options[0] == 5 && options[1] == 6 && (size_t)values[1] > 100);
    REQUIRE(strstr(ptx, ".version 7.8") && atoi(strstr(ptx, ".target sm_") + strlen(".target sm_")) <= CAPABILITY);
    strcpy(values[0], "the assembler's log");
    MAY_FAIL;
    return *module = make(MODULE), (*module)->bytes = strdup(ptx), 0;
}

int cuModuleGetFunction(Object **function, Object *module, const char *name) {
    IN_CONTEXT;
    char entry[100], *text;
    snprintf(entry, sizeof entry, ".entry %s(", name);
    REQUIRE(is(module, MODULE) && (text = strstr(module->bytes, entry)));
    MAY_FAIL;
    *function = make(FUNCTION), (*function)->other = module, (*function)->shared = 48 << 10, (*function)->bytes = text;
    (*function)->threads = atoi(strstr(text, ".maxntid") + strlen(".maxntid"));
    for (; *text != ')'; text++) (*function)->size += strncmp(text, ".param", 6) == 0;
    return 0;
}

int cuFuncSetAttribute(Object *function, int attribute, int value) {
    IN_CONTEXT;
    REQUIRE(is(function, FUNCTION) && attribute == 8 && value <= (CAPABILITY < 80 ? 64 : 99) << 10);
    MAY_FAIL;
    return function->shared = value, 0;
}

int cuModuleUnload(Object *module) { return destroy(module, MODULE); }
int cuStreamCreate(Object **stream, unsigned flags) { IN_CONTEXT; REQUIRE(flags == 1); MAY_FAIL; return *stream = make(STREAM), 0; }
int cuStreamDestroy_v2(Object *stream) { return destroy(stream, STREAM); }

int cuStreamSynchronize(Object *stream) {
    IN_CONTEXT;
    REQUIRE(stream == DEFAULT_STREAM || is(stream, STREAM));
    if (stream != DEFAULT_STREAM) stream->busy = 0;
    end_work(stream);
    MAY_FAIL;
    return 0;
}

#define TOUCHES(address, size) IN_CONTEXT; REQUIRE(is(stream, STREAM) && size > 0 && is_ready(address, size)); MAY_FAIL; stream->busy = 1

int cuMemcpyHtoDAsync_v2(uint64_t to, const void *from, size_t size, Object *stream) {
    TOUCHES(to, size);
    return mock_copied[0] += size, memcpy((void *)to, from, size), 0;
}

int cuMemcpyDtoHAsync_v2(void *to, uint64_t from, size_t size, Object *stream) {
    TOUCHES(from, size);
    return mock_copied[1] += size, memcpy(to, (void *)from, size), 0;
}

int cuMemcpyDtoDAsync_v2(uint64_t to, uint64_t from, size_t size, Object *stream) {
    REQUIRE(is_ready(from, size) && (to + size <= from || from + size <= to));
    TOUCHES(to, size);
    return mock_copied[2] += size, memcpy((void *)to, (void *)from, size), 0;
}

int cuCtxSynchronize(void) { IN_CONTEXT; end_work(NULL); MAY_FAIL; return 0; }

int cuMemsetD8Async(uint64_t to, unsigned char byte, size_t size, Object *stream) {
    TOUCHES(to, size);
    return memset((void *)to, byte, size), 0;
}

typedef struct {
    Object *function;
    unsigned x, y, z, threads, threads_y, threads_z, shared;
    uint64_t **parameters;
    void **extra;
} Launch;

static void check(const Launch *launch) {
    Object *function = launch->function;
    IN_CONTEXT;
    REQUIRE(is(function, FUNCTION) && is(function->other, MODULE) && !launch->extra && launch->shared <= function->shared);
    REQUIRE(launch->x >= 1 && launch->x <= INT32_MAX && launch->y * launch->z * launch->threads_y * launch->threads_z == 1);
    REQUIRE(launch->threads == function->threads && launch->threads <= 1024 && 8 * function->size <= 4096);
    function->other->launched = 1;
    // What is too large for a size is an address.
    for (size_t n = 0; n < function->size; n++)
        REQUIRE(*launch->parameters[n] >> 32 == 0 || is_ready(*launch->parameters[n], 0));
}

int cuLaunchKernel(Object *function, unsigned x, unsigned y, unsigned z, unsigned threads, unsigned threads_y,
                   unsigned threads_z, unsigned shared, Object *stream, uint64_t **parameters, void **extra) {
    check(&(Launch){function, x, y, z, threads, threads_y, threads_z, shared, parameters, extra});
    REQUIRE(is(stream, STREAM));
    MAY_FAIL;
    const char *end = strstr(function->bytes + 1, ".entry"), *product = strstr(function->bytes, "mma.sync");
    fprintf(stderr, "launched %u blocks%s\n", x, product && (!end || product < end) ? " on tensor cores" : "");
    return stream->busy = 1, 0;
}

int cuGraphCreate(Object **graph, unsigned flags) { IN_CONTEXT; REQUIRE(flags == 0); MAY_FAIL; return *graph = make(GRAPH), 0; }

int cuGraphAddKernelNode(Object **node, Object *graph, Object **earlier, size_t count, const Launch *launch) {
    check(launch);
    REQUIRE(is(graph, GRAPH) && (count == 0 || (count == 1 && is(earlier[0], NODE))));
    MAY_FAIL;
    return *node = make(NODE), (*node)->other = launch->function, graph->size += count == 0, 0;
}

#ifndef BEFORE_CUDA_12_3
int cuGraphAddDependencies_v2(Object *graph, Object **from, Object **to, const char *edge, size_t count) {
    IN_CONTEXT;
    REQUIRE(is(graph, GRAPH) && count == 1 && is(*from, NODE) && is(*to, NODE) && memcmp(edge, "\1\0\1\0\0\0\0", 8) == 0);
    // A kernel that starts early must wait before it touches memory.
    char *text = (*to)->other->bytes, *wait = strstr(text, "griddepcontrol.wait");
    REQUIRE(CAPABILITY >= 90 && wait && wait < strstr(text, ".global"));
    MAY_FAIL;
    return graph->size--, 0;
}
#endif

int cuGraphInstantiateWithFlags(Object **recording, Object *graph, uint64_t flags) {
    IN_CONTEXT;
    REQUIRE(is(graph, GRAPH) && graph->size == 1 && flags == 0);
    MAY_FAIL;
    return *recording = make(RECORDING), 0;
}

int cuGraphLaunch(Object *recording, Object *stream) {
    IN_CONTEXT;
    REQUIRE(is(recording, RECORDING) && is(stream, STREAM));
    MAY_FAIL;
    return stream->busy = 1, 0;
}

int cuGraphDestroy(Object *graph) { return destroy(graph, GRAPH); }
int cuGraphExecDestroy(Object *recording) { return destroy(recording, RECORDING); }
