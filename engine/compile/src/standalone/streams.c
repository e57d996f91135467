
// Streams: runs that each start from what the one before left.

struct carried {
    rulec_carry ports;
    // The plan's join of the two, if the stream can keep them in one buffer.
    const struct join *join;
    // Its dtype is RULEC_DEFAULT until a run has made it. With a join, it is laid out for `room` places along that axis.
    rulec_tensor value;
    int64_t room, next_room;
};

struct model_stream {
    model_model *model;
    // Those of the run in progress.
    rulec_tensor inputs[INPUT_COUNT + 1], outputs[OUTPUT_COUNT + 1];
    size_t count;
    struct carried carried[INPUT_COUNT + 1];
};

static const struct carried *carried_to(const model_stream *stream, size_t input) {
    for (const struct carried *each = stream->carried; each < stream->carried + stream->count; each++) {
        if (each->ports.input == input) return each;
    }
    return NULL;
}

// Joins with one symbol share their buffers all together, or not at all.
static const struct join *join_of(const model_stream *stream, rulec_carry ports) {
    const struct join *found = joins;
    while (found < joins + JOIN_COUNT && (size_t)found->input != ports.input) found++;
    for (const struct join *join = joins; found < joins + JOIN_COUNT && join < joins + JOIN_COUNT; join++) {
        const struct carried *other = carried_to(stream, (size_t)join->input);
        if (join->room == found->room && !(other && other->ports.output == (size_t)join->output)) return NULL;
    }
    return found < joins + JOIN_COUNT ? found : NULL;
}

// The bytes of a value that is laid out for `places` along `axis`: how many runs of them it has, and the length of each.
static void measure_runs(const struct carried *each, const rulec_tensor *value, int64_t places, int64_t runs[2]) {
    int axis = each->join ? each->join->axis : -1;
    runs[0] = 1, runs[1] = input_ports[each->ports.input].element_size;
    for (int at = 0; at < value->rank; at++) runs[at >= axis] = product(runs[at >= axis], at == axis ? places : value->shape[at]);
}

static int64_t length_of(const struct carried *each, const rulec_tensor *value) {
    return each->join ? value->shape[each->join->axis] : 0;
}

static size_t room_bytes(const struct carried *each, const rulec_tensor *value, int64_t room) {
    int64_t runs[2];
    measure_runs(each, value, room, runs);
    return (size_t)product(runs[0], runs[1]);
}

// Copies a value from one layout to another.
static void lay_out(const struct carried *each, const rulec_tensor *value, int64_t room, char *to, int64_t new_room) {
    int64_t used[2], old[2], new[2];
    measure_runs(each, value, length_of(each, value), used);
    measure_runs(each, value, room, old);
    measure_runs(each, value, new_room, new);
    for (int64_t run = 0; used[1] && run < used[0]; run++) {
        memcpy(to + run * new[1], (const char *)value->data + run * old[1], (size_t)used[1]);
    }
}

static rulec_status allocate_zeros(rulec_tensor *tensor, size_t size) {
    tensor->size = size;
    return (tensor->data = calloc(size ? size : 1, 1)) ? RULEC_OK : fail(RULEC_NO_MEMORY, "cannot allocate %zu bytes", size);
}

// Puts what the stream has in the place of each carried input that is left to its default.
static rulec_status complete_inputs(model_stream *stream, const rulec_tensor *inputs, size_t input_count,
                                    const rulec_tensor *outputs, size_t output_count) {
    if (!stream) return fail(RULEC_BAD_ARGUMENT, "the stream is NULL");
    if (inputs && input_count == INPUT_COUNT) {
        for (size_t at = 0; at < input_count; at++) {
            const struct carried *each = inputs[at].dtype == RULEC_DEFAULT ? carried_to(stream, at) : NULL;
            stream->inputs[at] = each ? each->value : inputs[at];
        }
        inputs = stream->inputs;
    }
    return check_types(inputs, input_count, outputs, output_count);
}

// Gives a carried output its memory, and moves a join's input there. `is_new` says that this replaces the stream's value.
static rulec_status prepare_output(model_stream *stream, struct carried *each, bool is_new, bool outgrown) {
    model_model *model = stream->model;
    const struct port *port = &output_ports[each->ports.output];
    rulec_tensor *input = &stream->inputs[each->ports.input], *output = &stream->outputs[each->ports.output];
    if (!each->join) return is_open(port) ? RULEC_OK : allocate_zeros(output, bytes_of(model->values, port));

    int64_t length = length_of(each, input), needed = size_of(model->values, port->shape, each->join->axis);
    int64_t spare = needed == length ? 1 : needed / 8 + 64;
    each->next_room = outgrown ? (needed > length ? needed : length) + spare : each->room;
    model->values[each->join->room] = each->next_room;
    if (!outgrown) return *output = *input, RULEC_OK;
    if (is_new) TRY(check_buffer("input", &input_ports[each->ports.input], input, room_bytes(each, input, length)));
    TRY(allocate_zeros(output, room_bytes(each, input, each->next_room)));
    lay_out(each, input, is_new ? length : each->room, output->data, each->next_room);
    input->data = output->data, input->size = output->size;
    return RULEC_OK;
}

static rulec_status take_step(model_stream *stream, const rulec_tensor *given) {
    model_model *model = stream->model;
    struct carried *end = stream->carried + stream->count;
    TRY(check_sizes(stream->inputs, model->values));
    bool outgrown = false;
    for (struct carried *each = stream->carried; each < end; each++) {
        const struct port *port = &output_ports[each->ports.output];
        outgrown |= each->join && (given[each->ports.input].dtype != RULEC_DEFAULT ||
                                   size_of(model->values, port->shape, each->join->axis) > each->room);
    }
    for (struct carried *each = stream->carried; each < end; each++) {
        TRY(prepare_output(stream, each, given[each->ports.input].dtype != RULEC_DEFAULT, outgrown));
    }
    return follow_plan(model, stream->inputs, stream->outputs);
}

rulec_status model_stream_run(model_stream *stream, const rulec_tensor *inputs, size_t input_count,
                              rulec_tensor *outputs, size_t output_count) {
    TRY(complete_inputs(stream, inputs, input_count, outputs, output_count));
    struct carried *end = stream->carried + stream->count;
    for (size_t at = 0; at < output_count; at++) stream->outputs[at] = outputs[at];
    for (struct carried *each = stream->carried; each < end; each++) stream->outputs[each->ports.output] = (rulec_tensor){0};

    pthread_mutex_lock(&stream->model->turn);
    rulec_status status = take_step(stream, inputs);
    for (int at = 0; at < JOIN_COUNT; at++) stream->model->values[joins[at].room] = 0;
    pthread_mutex_unlock(&stream->model->turn);

    for (struct carried *each = stream->carried; each < end; each++) {
        rulec_tensor *made = &stream->outputs[each->ports.output], *callers = &outputs[each->ports.output];
        bool is_spoilt = status != RULEC_OK && each->join && each->join->slides && made->data == each->value.data;
        if (is_spoilt) each->value.dtype = RULEC_DEFAULT;
        if (made->data != each->value.data) free(status == RULEC_OK ? each->value.data : made->data);
        if (status == RULEC_OK) each->value = *made, each->room = each->next_room;
        made->data = callers->data, made->size = callers->size;
    }
    for (size_t at = 0; at < output_count; at++) outputs[at] = stream->outputs[at];
    return status;
}

rulec_status model_stream_shapes(model_stream *stream, const rulec_tensor *inputs, size_t input_count,
                                 rulec_tensor *outputs, size_t output_count) {
    TRY(complete_inputs(stream, inputs, input_count, outputs, output_count));
    return model_shapes(stream->inputs, input_count, outputs, output_count);
}

rulec_status model_stream_open(model_model *model, const rulec_carry *carry, size_t count, model_stream **stream) {
    if (stream) *stream = NULL;
    if (!model || !stream || (count && !carry)) return fail(RULEC_BAD_ARGUMENT, "the model, the pairs or the place is NULL");
    for (size_t at = 0; at < count; at++) {
        rulec_carry ports = carry[at];
        bool suits = ports.input < INPUT_COUNT && ports.output < OUTPUT_COUNT &&
                     input_ports[ports.input].dtype == output_ports[ports.output].dtype &&
                     input_ports[ports.input].shape.rank == output_ports[ports.output].shape.rank;
        for (size_t other = 0; other < at; other++) suits &= carry[other].input != ports.input && carry[other].output != ports.output;
        if (!suits) return fail(RULEC_BAD_ARGUMENT, "the output %zu cannot feed the input %zu", ports.output, ports.input);
    }
    model_stream *made = calloc(1, sizeof *made);
    if (!made) return fail(RULEC_NO_MEMORY, "cannot allocate %zu bytes", sizeof *made);
    made->model = model, made->count = count;
    for (size_t at = 0; at < count; at++) made->carried[at].ports = carry[at];
    for (size_t at = 0; at < count; at++) made->carried[at].join = join_of(made, carry[at]);
    *stream = made;
    return RULEC_OK;
}

rulec_status model_stream_read(const model_stream *stream, size_t input, rulec_tensor *tensor) {
    const struct carried *each = stream && tensor ? carried_to(stream, input) : NULL;
    if (!each || each->value.dtype == RULEC_DEFAULT) return fail(RULEC_BAD_ARGUMENT, "the stream has no input %zu", input);
    rulec_tensor given = *tensor;
    int64_t length = length_of(each, &each->value);
    *tensor = each->value, tensor->data = given.data, tensor->size = room_bytes(each, &each->value, length);
    if (!given.data) return RULEC_OK;
    TRY(check_buffer("input", &input_ports[input], &given, tensor->size));
    lay_out(each, &each->value, each->room, given.data, length);
    return RULEC_OK;
}

rulec_status model_stream_copy(const model_stream *stream, model_stream **copy) {
    if (copy) *copy = NULL;
    if (!stream || !copy) return fail(RULEC_BAD_ARGUMENT, "the stream or the place for its copy is NULL");
    model_stream *made = malloc(sizeof *made);
    if (!made) return fail(RULEC_NO_MEMORY, "cannot allocate %zu bytes", sizeof *made);
    *made = *stream;
    for (made->count = 0; made->count < stream->count; made->count++) {
        const struct carried *each = &stream->carried[made->count];
        rulec_tensor *value = &made->carried[made->count].value;
        value->data = NULL;
        if (value->dtype == RULEC_DEFAULT) continue;
        if (allocate_zeros(value, value->size) != RULEC_OK) return model_stream_close(made), RULEC_NO_MEMORY;
        lay_out(each, &each->value, each->room, value->data, each->room);
    }
    *copy = made;
    return RULEC_OK;
}

void model_stream_close(model_stream *stream) {
    for (size_t at = 0; stream && at < stream->count; at++) free(stream->carried[at].value.data);
    free(stream);
}
