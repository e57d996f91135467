/* The example plug-in, with the fault that the variable FAULT names. It says at the end what was not given back. */
#define rulec_plugin_table sound_table
#include "acme.c"
#undef rulec_plugin_table

#include <stdatomic.h>
#include <stdio.h>

static atomic_int live, calls;
static const char *fault = "";

/* With FAULT=7, the seventh call that can fail does. */
static bool fails(void) { return ++calls == atoi(fault); }

#define FALLIBLE(name, made, parameters, ...)          \
    static const char *faulty_##name parameters {      \
        if (fails()) return "a planted fault";         \
        const char *error = name(__VA_ARGS__);         \
        if (!error) live += made;                      \
        return error;                                  \
    }
#define RELEASING(name, type) \
    static void faulty_##name(rulec_device *device, type *handle) { live--; name(device, handle); }

FALLIBLE(open_device, 1, (uint32_t n, rulec_device **d), n, d)
FALLIBLE(allocate, 1, (rulec_device *d, size_t n, rulec_memory **m), d, n, m)
FALLIBLE(allocate_host, 1, (rulec_device *d, size_t n, void **m), d, n, m)
FALLIBLE(create_stream, 1, (rulec_device *d, rulec_stream **s), d, s)
FALLIBLE(create_event, 1, (rulec_device *d, rulec_event **e), d, e)
FALLIBLE(create_timer, 1, (rulec_device *d, rulec_timer **t), d, t)
FALLIBLE(load_kernel, 1, (rulec_device *d, const rulec_call *c, rulec_kernel **k), d, c, k)
FALLIBLE(record_event, 0, (rulec_stream *s, rulec_event *e), s, e)
FALLIBLE(wait_event, 0, (rulec_event *e), e)
FALLIBLE(copy_to_device, 0, (rulec_stream *s, rulec_memory *to, const void *from, size_t n), s, to, from, n)
FALLIBLE(copy_to_host, 0, (rulec_stream *s, void *to, rulec_memory *from, size_t n), s, to, from, n)
FALLIBLE(copy_on_device, 0, (rulec_stream *s, rulec_memory *to, rulec_memory *from, size_t n), s, to, from, n)
FALLIBLE(launch, 0, (rulec_stream *s, rulec_kernel *k, const rulec_call *c), s, k, c)
RELEASING(release, rulec_memory)
RELEASING(release_host, void)
RELEASING(destroy_stream, rulec_stream)
RELEASING(destroy_event, rulec_event)
RELEASING(destroy_timer, rulec_timer)
RELEASING(unload_kernel, rulec_kernel)

static void faulty_close(rulec_device *device) {
    live--;
    close_device(device);
}

static const char *synchronize(rulec_stream *stream) {
    fputs("synchronize\n", stderr);
    return wait_event(&(rulec_event){stream, stream->queued});
}

static const char *trap(rulec_device *device, rulec_timer **timer) { abort(); }

static void wrong_relu(const job *work) { memcpy(work->to, work->from[0], work->rows * work->columns * sizeof(float)); }

__attribute__((destructor)) static void report(void) { fprintf(stderr, "%d calls, %d leaked\n", calls, live); }

const rulec_plugin *rulec_plugin_table(void) {
    static struct { rulec_plugin known; void *later[4]; } both;
    rulec_plugin *table = &both.known;
    *table = *sound_table();
    table->open = faulty_open_device, table->close = faulty_close;
#define WRAP(name) table->name = faulty_##name;
    WRAP(allocate) WRAP(release) WRAP(allocate_host) WRAP(release_host) WRAP(create_stream) WRAP(destroy_stream)
    WRAP(create_event) WRAP(destroy_event) WRAP(record_event) WRAP(wait_event) WRAP(create_timer) WRAP(destroy_timer)
    WRAP(copy_to_device) WRAP(copy_to_host) WRAP(copy_on_device) WRAP(load_kernel) WRAP(unload_kernel) WRAP(launch)

    if (getenv("FAULT")) fault = getenv("FAULT");
#define IS(name) if (strcmp(fault, name) == 0)
    IS("no-table") return NULL;
    IS("no-size") table->struct_size = 0;
    IS("no-name") table->name = NULL;
    IS("bad-name") table->name = "ACME:1";
    IS("taken-name") table->name = "cpu";
    IS("no-devices") table->device_count = 0;
    IS("no-entries") table->open = NULL, table->copy_on_device = NULL;
    IS("next-major") table->major++;
    IS("too-old") table->struct_size = offsetof(rulec_plugin, launch);
    IS("older") table->struct_size = offsetof(rulec_plugin, synchronize), table->create_timer = trap;
    IS("newer") table->struct_size = sizeof both, memset(both.later, 0xff, sizeof both.later);
    IS("synchronize") table->synchronize = synchronize;
    IS("wrong-relu") kernels[1].run = wrong_relu;
    return table;
}
