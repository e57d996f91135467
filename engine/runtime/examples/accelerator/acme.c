/* An example plug-in. Its "device" has memory that the host never touches, and a thread for each stream.
 *
 *     cc -O3 -shared -fPIC -pthread -I ../../include acme.c -o libacme.so -lm
 */
#define _POSIX_C_SOURCE 200809L
#include <math.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "rulec_plugin.h"

static const char *const NO_MEMORY = "out of memory";

struct rulec_device { uint32_t ordinal; };
struct rulec_memory { size_t size; _Alignas(16) unsigned char bytes[]; };
struct rulec_event { rulec_stream *stream; uint64_t ticket; };
struct rulec_timer { uint64_t start, stop; };

typedef struct job {
    void (*run)(const struct job *);
    void *to;
    const void *from[3];
    size_t rows, depth, columns;
    struct job *next;
} job;

struct rulec_kernel { const char *op; void (*run)(const job *); };

struct rulec_stream {
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    job *first, *last;
    uint64_t queued, done;
    bool closing;
};

/* Devices and memory */

static const char *open_device(uint32_t ordinal, rulec_device **device) {
    if (!(*device = malloc(sizeof **device))) return NO_MEMORY;
    (*device)->ordinal = ordinal;
    return NULL;
}

static void close_device(rulec_device *device) { free(device); }

static const char *allocate(rulec_device *device, size_t size, rulec_memory **memory) {
    if (size > SIZE_MAX / 2 || !(*memory = malloc(sizeof **memory + size))) return NO_MEMORY;
    (*memory)->size = size;
    return NULL;
}

static void release(rulec_device *device, rulec_memory *memory) { free(memory); }

static const char *allocate_host(rulec_device *device, size_t size, void **address) {
    return (*address = malloc(size)) ? NULL : NO_MEMORY;
}

static void release_host(rulec_device *device, void *address) { free(address); }

/* Streams */

static void *serve(void *argument) {
    rulec_stream *stream = argument;
    pthread_mutex_lock(&stream->lock);
    while (stream->first || !stream->closing) {
        job *next = stream->first;
        if (!next) {
            pthread_cond_wait(&stream->changed, &stream->lock);
            continue;
        }
        stream->first = next->next;
        pthread_mutex_unlock(&stream->lock);
        next->run(next);
        free(next);
        pthread_mutex_lock(&stream->lock);
        stream->done++;
        pthread_cond_broadcast(&stream->changed);
    }
    pthread_mutex_unlock(&stream->lock);
    return NULL;
}

static const char *enqueue(rulec_stream *stream, job work) {
    job *copy = malloc(sizeof *copy);
    if (!copy) return NO_MEMORY;
    *copy = work;
    pthread_mutex_lock(&stream->lock);
    *(stream->first ? &stream->last->next : &stream->first) = copy;
    stream->last = copy;
    stream->queued++;
    pthread_cond_broadcast(&stream->changed);
    pthread_mutex_unlock(&stream->lock);
    return NULL;
}

static const char *create_stream(rulec_device *device, rulec_stream **stream) {
    if (!(*stream = calloc(1, sizeof **stream))) return NO_MEMORY;
    pthread_mutex_init(&(*stream)->lock, NULL);
    pthread_cond_init(&(*stream)->changed, NULL);
    if (pthread_create(&(*stream)->thread, NULL, serve, *stream) == 0) return NULL;
    free(*stream);
    return "no thread for a stream";
}

static void destroy_stream(rulec_device *device, rulec_stream *stream) {
    pthread_mutex_lock(&stream->lock);
    stream->closing = true;
    pthread_cond_broadcast(&stream->changed);
    pthread_mutex_unlock(&stream->lock);
    pthread_join(stream->thread, NULL);
    pthread_cond_destroy(&stream->changed);
    pthread_mutex_destroy(&stream->lock);
    free(stream);
}

/* Events and timers */

static const char *create_event(rulec_device *device, rulec_event **event) {
    return (*event = calloc(1, sizeof **event)) ? NULL : NO_MEMORY;
}

static void destroy_event(rulec_device *device, rulec_event *event) { free(event); }

static const char *record_event(rulec_stream *stream, rulec_event *event) {
    *event = (rulec_event){stream, stream->queued};
    return NULL;
}

static const char *wait_event(rulec_event *event) {
    rulec_stream *stream = event->stream;
    pthread_mutex_lock(&stream->lock);
    while (stream->done < event->ticket) pthread_cond_wait(&stream->changed, &stream->lock);
    pthread_mutex_unlock(&stream->lock);
    return NULL;
}

static void read_clock(const job *work) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    *(uint64_t *)work->to = (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static const char *create_timer(rulec_device *device, rulec_timer **timer) {
    return (*timer = calloc(1, sizeof **timer)) ? NULL : NO_MEMORY;
}

static void destroy_timer(rulec_device *device, rulec_timer *timer) { free(timer); }

static const char *start_timer(rulec_stream *stream, rulec_timer *timer) {
    return enqueue(stream, (job){.run = read_clock, .to = &timer->start});
}

static const char *stop_timer(rulec_stream *stream, rulec_timer *timer) {
    return enqueue(stream, (job){.run = read_clock, .to = &timer->stop});
}

static uint64_t timer_nanoseconds(rulec_timer *timer) { return timer->stop - timer->start; }

/* Copies */

static void copy(const job *work) { memcpy(work->to, work->from[0], work->columns); }

static const char *copy_to_device(rulec_stream *stream, rulec_memory *to, const void *from, size_t size) {
    if (size > to->size) return "the copy does not fit";
    return enqueue(stream, (job){.run = copy, .to = to->bytes, .from = {from}, .columns = size});
}

static const char *copy_to_host(rulec_stream *stream, void *to, rulec_memory *from, size_t size) {
    if (size > from->size) return "the copy does not fit";
    return enqueue(stream, (job){.run = copy, .to = to, .from = {from->bytes}, .columns = size});
}

static const char *copy_on_device(rulec_stream *stream, rulec_memory *to, rulec_memory *from, size_t size) {
    return size > from->size ? "the copy does not fit" : copy_to_device(stream, to, from->bytes, size);
}

/* Kernels */

static void dense_gelu(const job *work) {
    const float *x = work->from[0], *w = work->from[1];
    for (size_t row = 0; row < work->rows; row++) {
        float *restrict y = (float *)work->to + row * work->columns;
        memcpy(y, work->from[2], work->columns * sizeof *y);
        for (size_t k = 0; k < work->depth; k++)
            for (size_t n = 0; n < work->columns; n++) y[n] += x[row * work->depth + k] * w[k * work->columns + n];
        for (size_t n = 0; n < work->columns; n++) y[n] *= 0.5f * (1 + erff(y[n] * 0.70710678f));
    }
}

static void relu(const job *work) {
    const float *x = work->from[0];
    for (size_t n = 0; n < work->rows * work->columns; n++) ((float *)work->to)[n] = x[n] < 0 ? 0 : x[n];
}

static rulec_kernel kernels[] = {{"acme.DenseGelu", dense_gelu}, {"onnx.Relu", relu}};

static const char *load_kernel(rulec_device *device, const rulec_call *call, rulec_kernel **kernel) {
    for (*kernel = kernels; *kernel < kernels + sizeof kernels / sizeof *kernels; ++*kernel)
        if (strcmp((*kernel)->op, call->op) == 0) return strcmp(call->results[0]->dtype, "f32") ? "it takes only f32" : NULL;
    return "it has no such kernel";
}

static void unload_kernel(rulec_device *device, rulec_kernel *kernel) {}

static const char *launch(rulec_stream *stream, rulec_kernel *kernel, const rulec_call *call) {
    const rulec_tensor *y = call->results[0];
    job work = {.run = kernel->run, .to = y->memory->bytes, .rows = 1, .columns = y->rank ? y->shape[y->rank - 1] : 1};
    for (size_t axis = 0; axis + 1 < y->rank; axis++) work.rows *= y->shape[axis];
    for (size_t n = 0; n < call->operand_count; n++) work.from[n] = call->operands[n]->memory->bytes;
    if (kernel->run == dense_gelu) work.depth = call->operands[1]->shape[0];
    return enqueue(stream, work);
}

const rulec_plugin *rulec_plugin_table(void) {
    static const rulec_plugin table = {
        .struct_size = sizeof table, .major = RULEC_PLUGIN_MAJOR, .device_count = 2,
        .name = "acme", .description = "An example accelerator, made of threads",
        .open = open_device, .close = close_device,
        .allocate = allocate, .release = release, .allocate_host = allocate_host, .release_host = release_host,
        .create_stream = create_stream, .destroy_stream = destroy_stream,
        .create_event = create_event, .destroy_event = destroy_event,
        .record_event = record_event, .wait_event = wait_event,
        .copy_to_device = copy_to_device, .copy_to_host = copy_to_host, .copy_on_device = copy_on_device,
        .load_kernel = load_kernel, .unload_kernel = unload_kernel, .launch = launch,
        .create_timer = create_timer, .destroy_timer = destroy_timer,
        .start_timer = start_timer, .stop_timer = stop_timer, .timer_nanoseconds = timer_nanoseconds,
    };
    return &table;
}
