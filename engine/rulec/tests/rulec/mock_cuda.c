// A stand-in for NVIDIA's driver. It runs no kernels, but ends the process on any call that the driver API's
// documentation forbids, and on a leak. It lists each call on standard error.
//
// MOCK_FAIL=N fails the Nth call that can fail. MOCK_VERSION, MOCK_DEVICES and MOCK_MAJOR describe the machine.

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum Kind { FREED, MEMORY, MODULE, FUNCTION, STREAM, GRAPH, RECORDING };

typedef struct Object {
    enum Kind kind;
    char *bytes;
    // For a function, its parameters and threads.
    size_t size, threads;
    // A stream's graph while it captures, and a function's module.
    struct Object *other;
    int busy;
} Object;

static Object objects[4096], *end = objects;
static int started, retained, calls, context;
static _Thread_local int depth;

#define REQUIRE(condition) ((condition) ? (void)0 : (fprintf(stderr, "%s needs %s\n", __func__, #condition), _Exit(70)))
#define MAY_FAIL if (fprintf(stderr, "%s\n", __func__), ++calls == setting("MOCK_FAIL", 0)) return 700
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
    REQUIRE(is(object, kind) && !object->other);
    for (Object *stream = objects; stream < end; stream++) REQUIRE(kind == GRAPH || !stream->busy);
    object->kind = FREED;
    return 0;
}

static Object *holder(uint64_t address, size_t size) {
    for (Object *at = objects; at < end; at++)
        if (at->kind == MEMORY && address >= (uint64_t)at->bytes && address + size <= (uint64_t)at->bytes + at->size)
            return at;
    return NULL;
}

__attribute__((destructor)) static void finish(void) {
    for (Object *object = objects; object < end; object++) REQUIRE(object->kind == FREED || object->kind == FUNCTION);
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
    return *value = attribute == 75 ? setting("MOCK_MAJOR", 8) : 5, 0;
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

int cuMemFree_v2(uint64_t address) { return destroy(holder(address, 1), MEMORY); }

int cuModuleLoadDataEx(Object **module, const char *ptx, unsigned count, int *options, void **values) {
    IN_CONTEXT;
    REQUIRE(count == 2 && options[0] == 5 && options[1] == 6 && (size_t)values[1] > 100);
    REQUIRE(strstr(ptx, ".version 7.8") && strstr(ptx, setting("MOCK_MAJOR", 8) > 8 ? "sm_90" : "sm_80"));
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
    *function = make(FUNCTION), (*function)->other = module;
    (*function)->threads = atoi(strstr(text, ".maxntid") + strlen(".maxntid"));
    for (; *text != ')'; text++) (*function)->size += strncmp(text, ".param", 6) == 0;
    return 0;
}

int cuModuleUnload(Object *module) { return destroy(module, MODULE); }
int cuStreamCreate(Object **stream, unsigned flags) { IN_CONTEXT; REQUIRE(flags == 1); MAY_FAIL; return *stream = make(STREAM), 0; }
int cuStreamDestroy_v2(Object *stream) { return destroy(stream, STREAM); }

int cuStreamSynchronize(Object *stream) {
    IN_CONTEXT;
    REQUIRE(is(stream, STREAM) && !stream->other);
    stream->busy = 0;
    MAY_FAIL;
    return 0;
}

#define TOUCHES(address, size) IN_CONTEXT; REQUIRE(is(stream, STREAM) && !stream->other && size > 0 && holder(address, size)); MAY_FAIL; stream->busy = 1

int cuMemcpyHtoDAsync_v2(uint64_t to, const void *from, size_t size, Object *stream) {
    TOUCHES(to, size);
    return memcpy((void *)to, from, size), 0;
}

int cuMemcpyDtoHAsync_v2(void *to, uint64_t from, size_t size, Object *stream) {
    TOUCHES(from, size);
    return memcpy(to, (void *)from, size), 0;
}

int cuMemsetD8Async(uint64_t to, unsigned char byte, size_t size, Object *stream) {
    TOUCHES(to, size);
    return memset((void *)to, byte, size), 0;
}

int cuLaunchKernel(Object *function, unsigned x, unsigned y, unsigned z, unsigned threads, unsigned threads_y,
                   unsigned threads_z, unsigned shared, Object *stream, uint64_t **parameters, void **extra) {
    IN_CONTEXT;
    REQUIRE(is(function, FUNCTION) && is(function->other, MODULE) && is(stream, STREAM) && !extra && shared == 0);
    REQUIRE(x >= 1 && x <= INT32_MAX && y == 1 && z == 1 && threads_y == 1 && threads_z == 1);
    REQUIRE(threads == function->threads && threads <= 1024 && 8 * function->size <= 4096);
    // What is too large for a size is an address.
    for (size_t n = 0; n < function->size; n++) REQUIRE(*parameters[n] >> 32 == 0 || holder(*parameters[n], 0));
    MAY_FAIL;
    return stream->busy |= !stream->other, 0;
}

int cuStreamBeginCapture_v2(Object *stream, int mode) {
    IN_CONTEXT;
    REQUIRE(is(stream, STREAM) && !stream->other && mode == 1);
    MAY_FAIL;
    return stream->other = stream, 0;
}

int cuStreamEndCapture(Object *stream, Object **graph) {
    IN_CONTEXT;
    REQUIRE(is(stream, STREAM) && stream->other);
    stream->other = NULL;
    MAY_FAIL;
    return *graph = make(GRAPH), 0;
}

int cuGraphInstantiateWithFlags(Object **recording, Object *graph, uint64_t flags) {
    IN_CONTEXT;
    REQUIRE(is(graph, GRAPH) && flags == 0);
    MAY_FAIL;
    return *recording = make(RECORDING), 0;
}

int cuGraphLaunch(Object *recording, Object *stream) {
    IN_CONTEXT;
    REQUIRE(is(recording, RECORDING) && is(stream, STREAM) && !stream->other);
    MAY_FAIL;
    return stream->busy = 1, 0;
}

int cuGraphDestroy(Object *graph) { return destroy(graph, GRAPH); }
int cuGraphExecDestroy(Object *recording) { return destroy(recording, RECORDING); }
