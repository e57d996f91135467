// Calls two libraries in every wrong way, and prints each outcome. See `build.rs`.

#define _POSIX_C_SOURCE 200809L
#include <pthread.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "libother.h"
#include "libtable.h"

static table_model *model;

static void show(const char *what, rulec_status status) {
    printf("%s: %d %s\n", what, (int)status, status ? table_error() : "");
}

// Returns NULL if every run gave the right rows.
static void *work(void *argument) {
    int64_t row = *(int64_t *)argument, rows[4096];
    float found[2 * 4096];
    for (int at = 0; at < 4096; at++) rows[at] = row;
    for (size_t count = 1; count <= 4096; count += 91) {
        rulec_tensor inputs[TABLE_INPUTS] = {{RULEC_I64, 1, {(int64_t)count}, rows, sizeof rows}};
        rulec_tensor output = {.data = found, .size = sizeof found};
        if (table_run(model, inputs, 2, &output, 1) || found[2 * count - 1] != 20 * (row + 1)) return argument;
    }
    return NULL;
}

int main(int count, char **paths) {
    for (int at = 1; at < count; at++) show(paths[at], table_load(paths[at], 1, &model));
    show("threads", table_load("libtable.weights", -1, &model));
    show("load", table_load("libtable.weights", 3, &model));

    // Nothing below may notice this.
    fclose(fopen("libtable.weights", "w"));

    int64_t rows[] = {2, 0};
    float found[4], gain = 0.5f;
    const rulec_tensor good = {RULEC_I64, 1, {2}, rows, sizeof rows};
    rulec_tensor inputs[TABLE_INPUTS] = {good}, output = {.data = found, .size = sizeof found};
#define RUN(what, change) (change, show(what, table_run(model, inputs, 2, &output, 1)), inputs[0] = good)
    RUN("dtype", inputs[0].dtype = RULEC_F32);
    RUN("left out", inputs[0].dtype = RULEC_DEFAULT);
    RUN("rank", inputs[0].rank = 99);
    RUN("negative", inputs[0].shape[0] = -1);
    RUN("fact", inputs[0].shape[0] = 5000);
    RUN("short", inputs[0].size = 8);
    RUN("null", inputs[0].data = NULL);
    RUN("overlap", inputs[0].data = found);
    RUN("index", rows[1] = 3);
    RUN("default", rows[1] = 0);
    printf("%g %g %g %g\n", found[0], found[1], found[2], found[3]);
    RUN("given", inputs[1] = ((rulec_tensor){RULEC_F32, 0, {0}, &gain, sizeof gain}));
    printf("%g %g %g %g\n", found[0], found[1], found[2], found[3]);
    RUN("empty", inputs[0].shape[0] = 0);
    RUN("output", output.size = 15);
    show("count", table_run(model, inputs, 1, &output, 1));
    show("no model", table_run(NULL, inputs, 2, &output, 1));

    pthread_t threads[3];
    int64_t numbers[] = {0, 1, 2};
    int wrong = 0;
    for (int at = 0; at < 3; at++) pthread_create(&threads[at], NULL, work, &numbers[at]);
    for (int at = 0; at < 3; at++) {
        void *outcome;
        pthread_join(threads[at], &outcome);
        wrong += outcome != NULL;
    }
    printf("wrong threads: %d\n", wrong);

    int status = -1;
    if (fork() == 0) {
        alarm(60);
        wrong = work(&numbers[1]) != NULL;
        table_unload(model);
        _exit(wrong);
    }
    wait(&status);
    printf("forked child: %d\n", status);
    table_unload(model);
    printf("names: %s, %s\n", table_input_name(0), other_input_name(0));
    return 0;
}
