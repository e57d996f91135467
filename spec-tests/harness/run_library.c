// Loads a `libmodel.so` of `rulec build` once, and runs it on each file of inputs in turn.
//
//     run_library WEIGHTS THREADS [INPUTS OUTPUTS]...
//
// A file is a series of tensors: the 64-bit length of the name, dtype, rank, sizes and length of the data, then the
// name and the data. An input with no name goes by position, and one that is left out takes its default.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "libmodel.h"

static void require(int holds, const char *complaint) {
    if (holds) return;
    fprintf(stderr, "%s\n", complaint);
    exit(1);
}

static int64_t read_word(FILE *file) {
    int64_t word;
    require(fread(&word, sizeof word, 1, file) == 1, "a tensor is cut short");
    return word;
}

static char *read_bytes(FILE *file, size_t size) {
    char *bytes = calloc(size + 1, 1);
    require(bytes && fread(bytes, 1, size, file) == size, "a tensor is cut short");
    return bytes;
}

static size_t position_of(const char *name) {
    size_t position = 0;
    while (model_input_name(position) && strcmp(model_input_name(position), name) != 0) position++;
    return position;
}

static void read_inputs(const char *path, rulec_tensor *inputs) {
    FILE *file = fopen(path, "rb");
    require(file != NULL, "cannot read the inputs");
    int64_t length;
    for (size_t count = 0; fread(&length, sizeof length, 1, file) == 1; count++) {
        rulec_tensor tensor = {0};
        tensor.dtype = (int32_t)read_word(file);
        tensor.rank = (int32_t)read_word(file);
        require(tensor.rank <= RULEC_MAX_RANK, "a tensor has too many axes");
        for (int axis = 0; axis < tensor.rank; axis++) tensor.shape[axis] = read_word(file);
        tensor.size = (size_t)read_word(file);
        char *name = read_bytes(file, (size_t)length);
        tensor.data = read_bytes(file, tensor.size);
        size_t position = length ? position_of(name) : count;
        require(model_input_name(position) != NULL, "the model has no such input");
        inputs[position] = tensor;
        free(name);
    }
    fclose(file);
}

static void write_outputs(const char *path, const rulec_tensor *outputs) {
    FILE *file = fopen(path, "wb");
    require(file != NULL, "cannot write the outputs");
    for (const rulec_tensor *tensor = outputs; tensor < outputs + MODEL_OUTPUTS; tensor++) {
        int64_t head[] = {0, tensor->dtype, tensor->rank}, size = (int64_t)tensor->size;
        fwrite(head, sizeof head, 1, file);
        fwrite(tensor->shape, sizeof *tensor->shape, (size_t)tensor->rank, file);
        fwrite(&size, sizeof size, 1, file);
        fwrite(tensor->data, 1, tensor->size, file);
    }
    require(fclose(file) == 0, "cannot write the outputs");
}

int main(int count, char **words) {
    require(count >= 3 && count % 2 == 1, "usage: run_library WEIGHTS THREADS [INPUTS OUTPUTS]...");
    model_model *model;
    require(model_load(words[1], atoi(words[2]), &model) == RULEC_OK, model_error());
    for (int word = 3; word < count; word += 2) {
        rulec_tensor inputs[MODEL_INPUTS + 1] = {{0}}, outputs[MODEL_OUTPUTS + 1] = {{0}};
        read_inputs(words[word], inputs);
        require(model_shapes(inputs, MODEL_INPUTS, outputs, MODEL_OUTPUTS) == RULEC_OK, model_error());
        for (int at = 0; at < MODEL_OUTPUTS; at++) {
            // The library makes room for an output whose size depends on data.
            if (outputs[at].size == 0) continue;
            require((outputs[at].data = malloc(outputs[at].size)) != NULL, "no memory");
            // So that an element that is never written shows.
            memset(outputs[at].data, 0xa5, outputs[at].size);
        }
        require(model_run(model, inputs, MODEL_INPUTS, outputs, MODEL_OUTPUTS) == RULEC_OK, model_error());
        write_outputs(words[word + 1], outputs);
        for (int at = 0; at < MODEL_INPUTS; at++) free(inputs[at].data);
        for (int at = 0; at < MODEL_OUTPUTS; at++) free(outputs[at].data);
    }
    model_unload(model);
    return 0;
}
