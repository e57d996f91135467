// Takes a stream of a built library past its buffer, and prints what it holds. See `build.rs`.

#include <stdio.h>

#include "libjoined.h"

static void step(const char *what, joined_stream *stream, float value, int64_t at, int is_first) {
    float x[] = {value, -value}, zero = 0, y[2];
    rulec_tensor outputs[JOINED_OUTPUTS] = {{.data = y, .size = sizeof y}}, inputs[JOINED_INPUTS] = {
        {RULEC_F32, 2, {2, 1}, x, sizeof x},
        {is_first ? RULEC_F32 : RULEC_DEFAULT, 2, {2, 0}, NULL, 0},
        {is_first ? RULEC_F32 : RULEC_DEFAULT, 0, {0}, &zero, sizeof zero},
        {RULEC_I64, 0, {0}, &at, sizeof at},
    };
    rulec_status status = joined_stream_run(stream, inputs, JOINED_INPUTS, outputs, JOINED_OUTPUTS);
    if (what && status) printf("%s: %d\n", what, (int)status);
    if (what && !status) printf("%s: %g %g of %d\n", what, y[0], y[1], (int)outputs[1].shape[1]);
}

int main(void) {
    joined_model *model;
    joined_stream *stream, *beam;
    rulec_carry carry[] = {{1, 1}, {2, 2}}, wrong = {1, 3};
    if (joined_load("libjoined.weights", 1, &model) || joined_stream_open(model, carry, 2, &stream)) return 1;
    printf("wrong pair: %d\n", (int)joined_stream_open(model, &wrong, 1, &beam));
    step("no start", stream, 1, 0, 0);
    for (int count = 1; count <= 200; count++) step(NULL, stream, (float)count, 0, count == 1);
    step("out of range", stream, 5, 999, 0);
    if (joined_stream_copy(stream, &beam)) return 1;
    step("beam", beam, 7, -1, 0);
    step("stream", stream, 8, 69, 0);

    float past[2][201], sum;
    rulec_tensor read = {.data = past, .size = sizeof past}, total = {.data = &sum, .size = sizeof sum};
    if (joined_stream_read(beam, 1, &read) || joined_stream_read(beam, 2, &total)) return 1;
    printf("read: %g %g %g, sum %g\n", past[0][199], past[1][0], past[1][200], sum);
    step("again", stream, 3, 0, 1);
    joined_stream_close(beam);
    joined_stream_close(stream);
    joined_unload(model);
}
