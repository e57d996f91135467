// Written by `rulec build`. The library needs neither rulec nor LLVM.
//
/* SUMMARY */

#ifndef MODEL_RULEC_H
#define MODEL_RULEC_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// Every library shares these, so one program can use several.
#ifndef RULEC_TYPES_1
#define RULEC_TYPES_1

typedef enum rulec_status {
    RULEC_OK = 0,
    RULEC_BAD_ARGUMENT = 1, // a null pointer, a wrong count or dtype, or a buffer that is short or overlaps another
    RULEC_BAD_SHAPE = 2,    // the model does not take these shapes, or the sizes that it computes from the data
    RULEC_BAD_VALUE = 3,    // an index is out of range, or an integer is divided by zero
    RULEC_BAD_WEIGHTS = 4,  // the file is unreadable, damaged or not this library's
    RULEC_BAD_CPU = 5,      // the CPU lacks instructions that the library uses
    RULEC_NO_MEMORY = 6
} rulec_status;

// The numbers are ONNX's. A bool is a byte that holds 0 or 1.
typedef enum rulec_dtype {
    RULEC_DEFAULT = 0, // an input that is left to its default
    RULEC_F32 = 1,
    RULEC_U8 = 2,
    RULEC_I8 = 3,
    RULEC_U16 = 4,
    RULEC_I16 = 5,
    RULEC_I32 = 6,
    RULEC_I64 = 7,
    RULEC_BOOL = 9,
    RULEC_F16 = 10,
    RULEC_F64 = 11,
    RULEC_U32 = 12,
    RULEC_U64 = 13,
    RULEC_BF16 = 16
} rulec_dtype;

#define RULEC_MAX_RANK 16

// Dense and row-major, at any alignment. The caller owns `data`, and `size` is its length in bytes.
typedef struct rulec_tensor {
    int32_t dtype;
    int32_t rank;
    int64_t shape[RULEC_MAX_RANK];
    void *data;
    size_t size;
} rulec_tensor;

#endif

#ifndef RULEC_TYPES_2
#define RULEC_TYPES_2

// The positions of an output, and of the input that it feeds in a stream's next run.
typedef struct rulec_carry {
    size_t output, input;
} rulec_carry;

#endif

/* COUNTS */

typedef struct model_model model_model;
typedef struct model_stream model_stream;

// Checks and packs the weights, and starts the workers. `threads` counts the caller; 0 is one for each core
// that the process may use. The file is not needed afterwards.
rulec_status model_load(const char *weights, int threads, model_model **model);

// Takes NULL too.
void model_unload(model_model *model);

// Sets the dtype, rank, shape and size of each output. It reads only the inputs' dtypes, ranks and shapes.
// An axis whose size depends on data gets -1, and such an output gets a `size` of 0 and a `data` of NULL.
rulec_status model_shapes(const rulec_tensor *inputs, size_t input_count, rulec_tensor *outputs, size_t output_count);

// Fills each output's `data`, whose `size` may be more than is needed, and sets its dtype, rank and shape.
// If an output's size depends on data and its `data` is NULL, it gets memory from `malloc`, which the caller frees.
// Inputs are only read. Any thread may call it; calls on one model take turns.
rulec_status model_run(model_model *model, const rulec_tensor *inputs, size_t input_count, rulec_tensor *outputs,
                       size_t output_count);

// A stream keeps some outputs of each run as inputs of the next. One thread uses it at a time, while its model is loaded.
rulec_status model_stream_open(model_model *model, const rulec_carry *carry, size_t count, model_stream **stream);

// As `shapes` and `run`. A carried input whose dtype is RULEC_DEFAULT is what the stream has, and one that is given takes
// the place of that, as in the first run. A carried output gets only its dtype, rank and shape.
rulec_status model_stream_shapes(model_stream *stream, const rulec_tensor *inputs, size_t input_count,
                                 rulec_tensor *outputs, size_t output_count);
rulec_status model_stream_run(model_stream *stream, const rulec_tensor *inputs, size_t input_count,
                              rulec_tensor *outputs, size_t output_count);

// Describes what the stream has for an input, and copies it to `data` unless that is NULL.
rulec_status model_stream_read(const model_stream *stream, size_t input, rulec_tensor *tensor);

rulec_status model_stream_copy(const model_stream *stream, model_stream **copy);

// Takes NULL too.
void model_stream_close(model_stream *stream);

// Makes random ops start again, from this seed or from their own. A new model's seed comes from the clock.
void model_seed(model_model *model, uint64_t seed);

// What went wrong in this thread's last call that failed.
const char *model_error(void);

// NULL past the last.
const char *model_input_name(size_t position);
const char *model_output_name(size_t position);

#ifdef __cplusplus
}
#endif

#endif
