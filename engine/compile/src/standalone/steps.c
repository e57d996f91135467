
// What the steps of a plan are written in. A plan with no steps uses none of it.

#define STEP __attribute__((unused)) static

// A constant of this many bytes is worth the room that a register gives up to point at it.
enum { LARGE_CONSTANT = 1 << 16 };

// Has a register stand for memory that is not its own.
static void lend(struct contents *contents, char *start, size_t size) {
    if (contents->room) free(contents->start);
    *contents = (struct contents){start, size, 0};
}

// Keeps the register's contents. Room at least doubles as it grows, so that stacking rows takes linear time.
static rulec_status make_room(struct contents *contents, size_t size) {
    if (size <= contents->room) return RULEC_OK;
    size_t room = size < 2 * contents->room ? 2 * contents->room : size;
    void *start;
    if (posix_memalign(&start, 64, room)) return fail(RULEC_NO_MEMORY, "cannot allocate %zu bytes", room);
    if (contents->size) memcpy(start, contents->start, contents->size);
    if (contents->room) free(contents->start);
    contents->start = start, contents->room = room;
    return RULEC_OK;
}

STEP void clear(model_model *model, int number) { model->registers[number].size = 0; }

// Gives a register `size` bytes that are yet to be written.
static rulec_status renew(model_model *model, int number, size_t size) {
    clear(model, number);
    TRY(make_room(&model->registers[number], size));
    model->registers[number].size = size;
    return RULEC_OK;
}

STEP rulec_status append(model_model *model, int from, int to) {
    struct contents *source = &model->registers[from], *target = &model->registers[to];
    TRY(make_room(target, target->size + source->size));
    if (source->size) memcpy(target->start + target->size, source->start, source->size);
    target->size += source->size;
    return RULEC_OK;
}

STEP void swap(model_model *model, int a, int b) {
    struct contents first = model->registers[a];
    model->registers[a] = model->registers[b];
    model->registers[b] = first;
}

STEP bool holds(const model_model *model, int number) { return model->registers[number].start[0]; }

STEP int64_t integer(const model_model *model, int number, int position) {
    return (int64_t)word_at(model->registers[number].start + 8 * position);
}

STEP rulec_status set(model_model *model, int number, int64_t word) {
    TRY(renew(model, number, sizeof word));
    memcpy(model->registers[number].start, &word, sizeof word);
    return RULEC_OK;
}

// The terms, at the values that the symbols have now.
static const int64_t *current(model_model *model) {
    if (model->evaluated != model->version) evaluate(NULL, model->values);
    model->evaluated = model->version;
    return model->values;
}

STEP rulec_status assign(model_model *model, int term, int64_t size) {
    if (size > MAX_DIM) return fail(RULEC_BAD_SHAPE, "a size is %" PRId64 ", which is too large", size);
    model->version += model->values[term] != size;
    model->values[term] = size;
    return RULEC_OK;
}

// `below` is the term for a negative size, or -1 if it must not be negative.
STEP rulec_status measure(model_model *model, int64_t size, int above, int below, const char *node) {
    int64_t least = below < 0 ? 0 : -MAX_DIM;
    if (size < least || size > MAX_DIM) {
        return fail(RULEC_BAD_SHAPE, "%s: a size is %" PRId64 ", which is not from %" PRId64 " to %" PRId64, node, size,
                    least, (int64_t)MAX_DIM);
    }
    if (below >= 0) TRY(assign(model, below, size < 0 ? -size : 0));
    return assign(model, above, size < 0 ? 0 : size);
}

// The next word of the SplitMix64 generator.
static uint64_t mix(uint64_t word) {
    word += 0x9e3779b97f4a7c15;
    word = (word ^ word >> 30) * 0xbf58476d1ce4e5b9;
    word = (word ^ word >> 27) * 0x94d049bb133111eb;
    return word ^ word >> 31;
}

STEP rulec_status draw(model_model *model, int number, uint64_t seed) {
    return set(model, number, (int64_t)mix(mix(seed) ^ model->draws++));
}

// Whether a stream has put a register in the buffer of an input.
static bool is_joined(const int64_t *values, int number) {
    bool found = false;
    for (int at = 0; at < JOIN_COUNT; at++) found |= values[joins[at].room] && output_ports[joins[at].output].buffer == number;
    return found;
}

STEP rulec_status run_block(model_model *model, int number) {
    const struct block *block = &blocks[number];
    const struct result *first = results + block->results.first, *end = results + block->results.end;
    const int64_t *values = current(model);
    if (model->checked[number] != model->version) TRY(check_block(values, block));
    model->checked[number] = model->version;
    for (const struct result *result = first; result < end; result++) {
        const struct buffer *buffer = &buffers[result->buffer];
        if (buffer->kind == STORED && values[result->size] >= LARGE_CONSTANT) {
            lend(&model->registers[result->to], model->file.start + buffer->at, (size_t)values[result->size]);
        } else if (!is_joined(values, result->to)) {
            TRY(renew(model, result->to, (size_t)values[result->size]));
        }
    }
    TRY(perform_block(model, block, NULL, NULL));
    for (const struct result *result = first; result < end; result++) {
        const struct contents *target = &model->registers[result->to];
        const char *source = model->addresses[result->buffer];
        if (target->size && source != target->start) memcpy(target->start, source, target->size);
    }
    return RULEC_OK;
}

static rulec_status follow_steps(__attribute__((unused)) model_model *model) {
/* STEPS */
    return RULEC_OK;
}
