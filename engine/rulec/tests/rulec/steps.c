// Runs a library whose first output has a size that depends on data, and whose second is random.

#include <stdio.h>
#include <stdlib.h>

#include "libm1.h"

static m1_model *model;
static int64_t n;
static float noise;
static rulec_tensor input = {RULEC_I64, 1, {1}, &n, sizeof n}, outputs[2];

static rulec_status run(int64_t value, void *room, size_t size) {
    n = value;
    outputs[0].data = room, outputs[0].size = size;
    outputs[1].data = &noise, outputs[1].size = sizeof noise;
    return m1_run(model, &input, 1, outputs, 2);
}

static float drawn(void) {
    int64_t room[2];
    return run(1, room, sizeof room) == RULEC_OK ? noise : -1;
}

int main(void) {
    if (m1_load("libm1.weights", 1, &model) || m1_shapes(&input, 1, outputs, 2)) return 1;
    printf("shapes: %d %zu\n", (int)outputs[0].shape[0], outputs[0].size);
    int values[] = {4, 0, -2, -3};
    for (int at = 0; at < 4; at++) {
        printf("%d:", values[at]);
        rulec_status status = run(values[at], NULL, 0);
        for (int n = 0; !status && n < outputs[0].shape[0]; n++) printf(" %d", (int)((int64_t *)outputs[0].data)[n]);
        printf("%s\n", status ? m1_error() : "");
        free(outputs[0].data);
    }
    int64_t room;
    rulec_status status = run(4, &room, sizeof room);
    printf("short: %d %s, shape %d\n", status, m1_error(), (int)outputs[0].shape[0]);
    m1_seed(model, 5);
    float first = drawn(), second = drawn();
    m1_seed(model, 5);
    printf("noise: %s, %s\n", first != second ? "differs" : "same", first == drawn() ? "repeats" : "new");
    m1_unload(model);
}
