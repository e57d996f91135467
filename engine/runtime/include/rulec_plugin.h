/* The interface between rulec and a plug-in device. A plug-in is a shared library that exports `rulec_plugin_table`.
 *
 * Versions. Fields are only ever added at the end of a struct, and whoever fills a struct sets its `struct_size`. Read
 * no field that lies beyond it. `major` changes only if that is not enough.
 *
 * Errors. An entry that returns text returns NULL on success, and otherwise the cause. The text must last until the
 * thread's next call. A failed call makes nothing that has to be released.
 *
 * Threads. Calls may come from any thread and at the same time, but never for one stream, event or timer at once.
 */
#ifndef RULEC_PLUGIN_H
#define RULEC_PLUGIN_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define RULEC_PLUGIN_MAJOR 1

/* The plug-in defines these. rulec only hands them back. */
typedef struct rulec_device rulec_device;
typedef struct rulec_memory rulec_memory;
typedef struct rulec_stream rulec_stream;
typedef struct rulec_event rulec_event;
typedef struct rulec_timer rulec_timer;
typedef struct rulec_kernel rulec_kernel;

/* Dense, row-major and little-endian. */
typedef struct rulec_tensor {
    size_t struct_size;
    const char *dtype; /* As in a rule: "f32", "i64", "bool". */
    size_t rank;
    const int64_t *shape; /* In `load_kernel`, a size that may vary is -1. */
    rulec_memory *memory; /* NULL in `load_kernel`. */
} rulec_tensor;

/* A number, a bool or a list of them is in `numbers`. A string or a dtype is in `text`, which is otherwise NULL. */
typedef struct rulec_attribute {
    size_t struct_size;
    const char *name;
    size_t count;
    const double *numbers;
    const char *text;
} rulec_attribute;

/* One node. It and all that it points to last only as long as the call that it is given to. */
typedef struct rulec_call {
    size_t struct_size;
    const char *op; /* Qualified: "onnx.Relu", "acme.Dense". */
    size_t operand_count;
    const rulec_tensor *const *operands; /* An optional operand that is left out is NULL. */
    size_t result_count;
    const rulec_tensor *const *results; /* They overlap no operand. */
    size_t attribute_count;
    const rulec_attribute *const *attributes; /* With defaults filled in. */
} rulec_call;

typedef struct rulec_plugin {
    size_t struct_size;
    uint32_t major;
    uint32_t device_count;
    const char *name; /* A lower-case letter, then such letters, digits, `_` and `-`. */
    const char *description;

    const char *(*open)(uint32_t ordinal, rulec_device **device);
    void (*close)(rulec_device *device); /* All that the device made has been released by then. */

    /* `size` is never 0. Memory is released only when no queued work uses it. Any stream of the device may read it,
     * once the stream that wrote it has been waited for. */
    const char *(*allocate)(rulec_device *device, size_t size, rulec_memory **memory);
    void (*release)(rulec_device *device, rulec_memory *memory);
    /* Host memory that queued copies can use. */
    const char *(*allocate_host)(rulec_device *device, size_t size, void **address);
    void (*release_host)(rulec_device *device, void *address);

    /* A stream does its work in order. Once some has failed, waiting reports that, and rulec destroys the stream. */
    const char *(*create_stream)(rulec_device *device, rulec_stream **stream);
    void (*destroy_stream)(rulec_device *device, rulec_stream *stream); /* It first finishes or drops its work. */

    const char *(*create_event)(rulec_device *device, rulec_event **event);
    void (*destroy_event)(rulec_device *device, rulec_event *event);
    const char *(*record_event)(rulec_stream *stream, rulec_event *event);
    const char *(*wait_event)(rulec_event *event); /* Blocks until the work before its record is done. */

    /* The copies are queued. The host's side is from `allocate_host`. */
    const char *(*copy_to_device)(rulec_stream *stream, rulec_memory *to, const void *from, size_t size);
    const char *(*copy_to_host)(rulec_stream *stream, void *to, rulec_memory *from, size_t size);
    const char *(*copy_on_device)(rulec_stream *stream, rulec_memory *to, rulec_memory *from, size_t size);

    /* Failing is how a plug-in declines a node, which then runs on the CPU. */
    const char *(*load_kernel)(rulec_device *device, const rulec_call *call, rulec_kernel **kernel);
    void (*unload_kernel)(rulec_device *device, rulec_kernel *kernel);
    const char *(*launch)(rulec_stream *stream, rulec_kernel *kernel, const rulec_call *call); /* Queued. */

    /* The rest may be NULL, or lie beyond `struct_size`. */

    /* Blocks until the stream's work is done. Without it, rulec records an event and waits for that. */
    const char *(*synchronize)(rulec_stream *stream);

    /* All five or none. Without them, a profile uses the host's clock. */
    const char *(*create_timer)(rulec_device *device, rulec_timer **timer);
    void (*destroy_timer)(rulec_device *device, rulec_timer *timer);
    const char *(*start_timer)(rulec_stream *stream, rulec_timer *timer);
    const char *(*stop_timer)(rulec_stream *stream, rulec_timer *timer);
    uint64_t (*timer_nanoseconds)(rulec_timer *timer); /* Once the stream has been waited for. */
} rulec_plugin;

/* The table must last as long as the library is loaded. */
const rulec_plugin *rulec_plugin_table(void);

#ifdef __cplusplus
}
#endif

#endif
