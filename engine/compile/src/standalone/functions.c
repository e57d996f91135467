
// The functions of the header: they check their arguments, and follow the plan.

static bool depends_on_data(const struct port *port, int axis) { return open_terms[axes[port->shape.first + axis]]; }

static bool is_open(const struct port *port) {
    bool found = false;
    for (int axis = 0; axis < port->shape.rank; axis++) found |= depends_on_data(port, axis);
    return found;
}

static rulec_status check_buffer(const char *side, const struct port *port, const rulec_tensor *tensor, size_t needed) {
    if (needed == 0 || (tensor->data && tensor->size >= needed)) return RULEC_OK;
    return fail(RULEC_BAD_ARGUMENT, "the %s `%s` needs %zu bytes, but has %zu", side, port->name, needed,
                tensor->data ? tensor->size : 0);
}

static bool overlap(const void *a, size_t a_size, const void *b, size_t b_size) {
    return a_size && b_size && (uintptr_t)a < (uintptr_t)b + b_size && (uintptr_t)b < (uintptr_t)a + a_size;
}

// The input whose buffer is that of an output too, or -1.
static int partner_of(const int64_t *values, int output) {
    for (const struct join *join = joins; join < joins + JOIN_COUNT; join++) {
        if (join->output == output && values[join->room]) return join->input;
    }
    return -1;
}

static rulec_status check_buffers(const int64_t *values, const rulec_tensor *inputs, const rulec_tensor *outputs) {
    size_t sizes[INPUT_COUNT + OUTPUT_COUNT + 1];
    for (int at = 0; at < INPUT_COUNT; at++) {
        sizes[at] = inputs[at].dtype == RULEC_DEFAULT ? 0 : bytes_of(values, &input_ports[at]);
        TRY(check_buffer("input", &input_ports[at], &inputs[at], sizes[at]));
    }
    for (int at = 0; at < OUTPUT_COUNT; at++) {
        // An output whose size depends on data is checked once that is known. Until then it may take all its room.
        size_t room = outputs[at].data ? outputs[at].size : 0;
        size_t size = is_open(&output_ports[at]) ? room : bytes_of(values, &output_ports[at]);
        sizes[INPUT_COUNT + at] = size;
        TRY(check_buffer("output", &output_ports[at], &outputs[at], size));
        bool is_shared = partner_of(values, at) >= 0;
        for (int other = 0; !is_shared && other < INPUT_COUNT + at; other++) {
            bool is_input = other < INPUT_COUNT;
            int position = is_input ? other : other - INPUT_COUNT;
            if (overlap(outputs[at].data, size, (is_input ? inputs : outputs)[position].data, sizes[other])) {
                return fail(RULEC_BAD_ARGUMENT, "the output `%s` overlaps `%s`", output_ports[at].name,
                            (is_input ? input_ports : output_ports)[position].name);
            }
        }
    }
    return RULEC_OK;
}

// Gives each output that has no room as much as it needs. On a failure none has any that it did not come with.
static rulec_status provide_room(const int64_t *values, rulec_tensor *outputs) {
    void *rooms[OUTPUT_COUNT + 1] = {0};
    rulec_status status = RULEC_OK;
    for (int at = 0; status == RULEC_OK && at < OUTPUT_COUNT; at++) {
        size_t size = bytes_of(values, &output_ports[at]);
        if (outputs[at].data || !is_open(&output_ports[at])) {
            status = check_buffer("output", &output_ports[at], &outputs[at], size);
        } else if (!(rooms[at] = malloc(size ? size : 1))) {
            status = fail(RULEC_NO_MEMORY, "cannot allocate %zu bytes", size);
        }
    }
    for (int at = 0; at < OUTPUT_COUNT; at++) {
        if (status != RULEC_OK) {
            free(rooms[at]);
        } else if (rooms[at]) {
            outputs[at].data = rooms[at], outputs[at].size = bytes_of(values, &output_ports[at]);
        }
    }
    return status;
}

static rulec_status follow_plan(model_model *model, const rulec_tensor *inputs, rulec_tensor *outputs) {
    notice_fork(&model->pool);
    TRY(check_sizes(inputs, model->values));
    TRY(check_buffers(model->values, inputs, outputs));
    model->evaluated = ++model->version;
    for (int at = 0; REGISTER_COUNT && at < INPUT_COUNT; at++) {
        size_t size = bytes_of(model->values, &input_ports[at]);
        model->registers[at] = (struct contents){given_data(model, inputs, at), size, 0};
    }
    for (int at = 0; REGISTER_COUNT && at < JOIN_COUNT; at++) {
        int output = joins[at].output;
        if (model->values[joins[at].room]) lend(&model->registers[output_ports[output].buffer], outputs[output].data, 0);
    }
    TRY(perform_block(model, blocks, inputs, outputs));
    TRY(follow_steps(model));
    const int64_t *values = current(model);
    for (int at = 0; at < OUTPUT_COUNT; at++) describe(values, &output_ports[at], &outputs[at]);
    TRY(provide_room(values, outputs));
    for (int at = 0; at < OUTPUT_COUNT; at++) {
        // An output may be a register, an input, a constant or another output.
        int home = output_ports[at].buffer;
        const char *source = REGISTER_COUNT ? model->registers[home].start : model->addresses[home];
        size_t size = bytes_of(values, &output_ports[at]);
        if (size && source != outputs[at].data) memcpy(outputs[at].data, source, size);
    }
    return RULEC_OK;
}

rulec_status model_load(const char *weights, int threads, model_model **model) {
    if (model) *model = NULL;
    if (!weights || !model) return fail(RULEC_BAD_ARGUMENT, "the path or the place for the model is NULL");
    if (threads < 0) return fail(RULEC_BAD_ARGUMENT, "the number of threads is %d", threads);
    const char *missing = missing_feature();
    if (missing) return fail(RULEC_BAD_CPU, "this library is for `" CPU_NAME "`, but this CPU lacks %s", missing);
    model_model *made = aligned_alloc(_Alignof(model_model), sizeof(model_model));
    if (!made) return fail(RULEC_NO_MEMORY, "cannot allocate %zu bytes", sizeof(model_model));
    memset(made, 0, sizeof *made);
    pthread_mutex_init(&made->turn, NULL);
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    made->seed = mix((uint64_t)now.tv_sec ^ (uintptr_t)made) ^ (uint64_t)now.tv_nsec;
    rulec_status status = set_up(made, weights, threads);
    if (status == RULEC_OK) {
        *model = made;
    } else {
        model_unload(made);
    }
    return status;
}

void model_unload(model_model *model) {
    if (!model) return;
    stop_pool(&model->pool);
    pthread_mutex_destroy(&model->turn);
    release(&model->file);
    release(&model->packed);
    release(&model->arena);
    release(&model->scratch);
    for (int at = INPUT_COUNT; at < REGISTER_COUNT; at++) lend(&model->registers[at], NULL, 0);
    free(model);
}

void model_seed(model_model *model, uint64_t seed) {
    if (!model) return;
    pthread_mutex_lock(&model->turn);
    model->seed = seed, model->draws = 0;
    pthread_mutex_unlock(&model->turn);
}

rulec_status model_shapes(const rulec_tensor *inputs, size_t input_count, rulec_tensor *outputs, size_t output_count) {
    TRY(check_types(inputs, input_count, outputs, output_count));
    int64_t *values = calloc(TERM_COUNT + 1, sizeof *values);
    if (!values) return fail(RULEC_NO_MEMORY, "cannot allocate the sizes");
    rulec_status status = check_sizes(inputs, values);
    for (int at = 0; status == RULEC_OK && at < OUTPUT_COUNT; at++) {
        describe(values, &output_ports[at], &outputs[at]);
        outputs[at].size = is_open(&output_ports[at]) ? 0 : bytes_of(values, &output_ports[at]);
        if (is_open(&output_ports[at])) outputs[at].data = NULL;
        for (int axis = 0; axis < outputs[at].rank; axis++) {
            if (depends_on_data(&output_ports[at], axis)) outputs[at].shape[axis] = -1;
        }
    }
    free(values);
    return status;
}

rulec_status model_run(model_model *model, const rulec_tensor *inputs, size_t input_count, rulec_tensor *outputs,
                       size_t output_count) {
    if (!model) return fail(RULEC_BAD_ARGUMENT, "the model is NULL");
    TRY(check_types(inputs, input_count, outputs, output_count));
    pthread_mutex_lock(&model->turn);
    rulec_status status = follow_plan(model, inputs, outputs);
    pthread_mutex_unlock(&model->turn);
    return status;
}

const char *model_error(void) { return message; }

const char *model_input_name(size_t position) { return position < INPUT_COUNT ? input_ports[position].name : NULL; }

const char *model_output_name(size_t position) { return position < OUTPUT_COUNT ? output_ports[position].name : NULL; }
