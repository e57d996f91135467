
// A loaded model: its sizes, its memory, its weights and its launches.

enum { HUGE_PAGE = 2 << 20 };

struct pages {
    char *start;
    size_t size;
};

// A tensor that outlives a block. `room` is 0 if its memory is not its own.
struct contents {
    char *start;
    size_t size, room;
};

struct model_model {
    struct pool pool;
    pthread_mutex_t turn;
    struct pages file, packed, arena, scratch;
    int64_t values[TERM_COUNT + 1];
    char *addresses[BUFFER_COUNT + 1];
    int64_t arguments[MOST_ARGUMENTS + 1];
    struct contents registers[REGISTER_COUNT + 1];
    // It grows whenever a symbol changes. Each block has the one at which its sizes were last checked.
    uint64_t version, evaluated, checked[BLOCK_COUNT];
    uint64_t seed, draws;
};

static _Thread_local char message[1024];

__attribute__((format(printf, 2, 3))) static rulec_status fail(rulec_status status, const char *format, ...) {
    va_list rest;
    va_start(rest, format);
    vsnprintf(message, sizeof message, format, rest);
    va_end(rest);
    return status;
}

#define TRY(call)                                \
    do {                                         \
        rulec_status outcome = (call);           \
        if (outcome != RULEC_OK) return outcome; \
    } while (0)

// Sizes. Arithmetic saturates, as it does in the compiler.

static int64_t sum(int64_t a, int64_t b) {
    int64_t result;
    return __builtin_add_overflow(a, b, &result) ? (a < 0 ? INT64_MIN : INT64_MAX) : result;
}

static int64_t product(int64_t a, int64_t b) {
    int64_t result;
    return __builtin_mul_overflow(a, b, &result) ? ((a < 0) != (b < 0) ? INT64_MIN : INT64_MAX) : result;
}

static int64_t quotient(int64_t a, int64_t b) {
    if (b == 0 || b == -1) return product(a, b);
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

static int64_t size_of(const int64_t *values, struct shape shape, int axis) { return values[axes[shape.first + axis]]; }

// -1 if a size is negative.
static int64_t elements(const int64_t *values, struct shape shape) {
    int64_t count = 1;
    for (int axis = 0; axis < shape.rank; axis++) {
        if (size_of(values, shape, axis) < 0) return -1;
        count = product(count, size_of(values, shape, axis));
    }
    return count;
}

static size_t bytes_of(const int64_t *values, const struct port *port) {
    return (size_t)product(elements(values, port->shape), port->element_size);
}

static int64_t given_size(const rulec_tensor *inputs, int64_t input, int64_t axis) {
    if (inputs[input].dtype != RULEC_DEFAULT) return inputs[input].shape[axis];
    return terms[axes[input_ports[input].fallback_shape.first + axis]].a;
}

// With no inputs, the symbols keep their values.
static void evaluate(const rulec_tensor *inputs, int64_t *values) {
    for (int at = 0; at < TERM_COUNT; at++) {
        const struct term *term = &terms[at];
        int64_t a = term->kind > AXIS ? values[term->a] : 0, b = term->kind > AXIS ? values[term->b] : 0;
        switch (term->kind) {
        case NUMBER: values[at] = term->a; break;
        case MEASURED: break;
        case AXIS: values[at] = inputs ? given_size(inputs, term->a, term->b) : values[at]; break;
        case ADD: values[at] = sum(a, b); break;
        case MULTIPLY: values[at] = product(a, b); break;
        case DIVIDE: values[at] = quotient(a, b); break;
        case MINIMUM: values[at] = a < b ? a : b; break;
        case MAXIMUM: values[at] = a > b ? a : b; break;
        case BROADCAST: values[at] = a == 1 ? b : a; break;
        }
    }
}

static rulec_status check_types(const rulec_tensor *inputs, size_t input_count, const rulec_tensor *outputs,
                                size_t output_count) {
    if (input_count != INPUT_COUNT || output_count != OUTPUT_COUNT) {
        return fail(RULEC_BAD_ARGUMENT, "the model has %d inputs and %d outputs, not %zu and %zu", INPUT_COUNT,
                    OUTPUT_COUNT, input_count, output_count);
    }
    if ((input_count && !inputs) || (output_count && !outputs)) {
        return fail(RULEC_BAD_ARGUMENT, "the inputs or the outputs are NULL");
    }
    for (int at = 0; at < INPUT_COUNT; at++) {
        const struct port *port = &input_ports[at];
        if (inputs[at].dtype == RULEC_DEFAULT && port->fallback >= 0) continue;
        if (inputs[at].dtype != port->dtype) {
            return fail(RULEC_BAD_ARGUMENT, "the input `%s` must be %s, whose dtype is %d and not %d", port->name,
                        port->type, port->dtype, inputs[at].dtype);
        }
        if (inputs[at].rank != port->shape.rank) {
            return fail(RULEC_BAD_SHAPE, "the input `%s` must be %s, but has %d axes", port->name, port->type,
                        inputs[at].rank);
        }
    }
    return RULEC_OK;
}

// Once this passes, the launches stay inside buffers of the sizes in `values`.
static rulec_status check_block(const int64_t *values, const struct block *block) {
    for (const struct fact *fact = facts + block->facts.first; fact < facts + block->facts.end; fact++) {
        int64_t a = values[fact->a], b = values[fact->b];
        if (!(a == b || (fact->kind == AT_MOST && a < b) || (fact->kind == BROADCASTS && a == 1))) {
            return fail(RULEC_BAD_SHAPE, "the sizes do not satisfy `%s`: they give %" PRId64 " and %" PRId64,
                        fact->text, a, b);
        }
    }
    for (int at = block->extents.first; at < block->extents.end; at++) {
        const struct extent *extent = &extents[at];
        int64_t count = elements(values, extent->shape);
        if (count < 0 || count > MAX_ELEMENTS) {
            return fail(RULEC_BAD_SHAPE, "%s: a size would be %s", extent->node, count < 0 ? "negative" : "too large");
        }
    }
    return RULEC_OK;
}

static rulec_status check_sizes(const rulec_tensor *inputs, int64_t *values) {
    evaluate(inputs, values);
    for (const struct symbol *symbol = symbols; symbol < symbols + SYMBOL_COUNT; symbol++) {
        if (values[symbol->term] < 0 || values[symbol->term] > MAX_DIM) {
            return fail(RULEC_BAD_SHAPE, "the size `%s` is %" PRId64 ", which is not from 0 to %" PRId64, symbol->name,
                        values[symbol->term], (int64_t)MAX_DIM);
        }
    }
    for (int at = 0; at < INPUT_COUNT; at++) {
        const struct port *port = &input_ports[at];
        for (int axis = 0; axis < port->shape.rank; axis++) {
            int64_t given = given_size(inputs, at, axis), wanted = size_of(values, port->shape, axis);
            if (given != wanted) {
                return fail(RULEC_BAD_SHAPE, "the input `%s` must be %s, so axis %d must be %" PRId64 ", not %" PRId64,
                            port->name, port->type, axis, wanted, given);
            }
        }
    }
    return check_block(values, blocks);
}

static void describe(const int64_t *values, const struct port *port, rulec_tensor *tensor) {
    tensor->dtype = port->dtype;
    tensor->rank = port->shape.rank;
    for (int axis = 0; axis < port->shape.rank; axis++) tensor->shape[axis] = size_of(values, port->shape, axis);
}

// Memory

static void release(struct pages *pages) {
    if (pages->start) munmap(pages->start, pages->size);
    *pages = (struct pages){0};
}

// Growing loses the contents.
static rulec_status reserve(struct pages *pages, int64_t size) {
    if (size <= (int64_t)pages->size) return RULEC_OK;
    release(pages);
    size_t unit = size < HUGE_PAGE / 2 ? 1 << 16 : HUGE_PAGE, rounded = ((size_t)size + unit - 1) / unit * unit;
    void *start = mmap(NULL, rounded, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) return fail(RULEC_NO_MEMORY, "cannot allocate %" PRId64 " bytes", size);
    madvise(start, rounded, MADV_HUGEPAGE);
    *pages = (struct pages){start, rounded};
    return RULEC_OK;
}

// Frees the pages that lie wholly within a tensor that has been packed, so that the weights are never held twice.
static void forget(const struct pages *file, const struct spent *tensor) {
    int64_t page = sysconf(_SC_PAGESIZE);
    int64_t start = (tensor->at + page - 1) / page * page, end = (tensor->at + tensor->size) / page * page;
    if (start < end) madvise(file->start + start, (size_t)(end - start), MADV_DONTNEED);
}

// The weights file

static uint64_t word_at(const char *bytes) {
    uint64_t word;
    memcpy(&word, bytes, sizeof word);
    return word;
}

static const uint64_t PRIMES[] = {0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9, 0x85EBCA77C2B2AE63};

static uint64_t rotate(uint64_t word, int bits) { return word << bits | word >> (64 - bits); }

static uint64_t absorb(uint64_t lane, uint64_t word) { return rotate(lane + word * PRIMES[1], 31) * PRIMES[0]; }

// The XXH64 of what follows the file's head, which is one or more whole stripes of 32 bytes.
static uint64_t checksum(const char *file) {
    uint64_t a = PRIMES[0] + PRIMES[1], b = PRIMES[1], c = 0, d = -PRIMES[0];
    for (size_t at = HEAD_SIZE; at < FILE_SIZE; at += 32) {
        const char *stripe = file + at;
        a = absorb(a, word_at(stripe)), b = absorb(b, word_at(stripe + 8));
        c = absorb(c, word_at(stripe + 16)), d = absorb(d, word_at(stripe + 24));
    }
    uint64_t lanes[] = {a, b, c, d}, hash = rotate(a, 1) + rotate(b, 7) + rotate(c, 12) + rotate(d, 18);
    for (int lane = 0; lane < 4; lane++) hash = (hash ^ absorb(0, lanes[lane])) * PRIMES[0] + PRIMES[3];
    hash += FILE_SIZE - HEAD_SIZE;
    hash = (hash ^ hash >> 33) * PRIMES[1];
    hash = (hash ^ hash >> 29) * PRIMES[2];
    return hash ^ hash >> 32;
}

// Reads the first `size` bytes of a file.
static rulec_status read_start(const char *path, int descriptor, char *bytes, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t count = pread(descriptor, bytes + done, size - done, (off_t)done);
        if (count < 0 && errno == EINTR) continue;
        if (count <= 0) return fail(RULEC_BAD_WEIGHTS, "%s: %s", path, count ? strerror(errno) : "it was cut short");
        done += (size_t)count;
    }
    return RULEC_OK;
}

// The weights are copied, as a map would show what is later written to the file.
static rulec_status read_weights(const char *path, int descriptor, struct pages *file) {
    struct stat status;
    char head[HEAD_SIZE] = {0};
    if (fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode) && status.st_size >= HEAD_SIZE) {
        TRY(read_start(path, descriptor, head, HEAD_SIZE));
    }
    if (memcmp(head, MAGIC, 8) != 0) return fail(RULEC_BAD_WEIGHTS, "%s: this is not a weights file of `rulec build`", path);
    if (word_at(head + 8) != FORMAT_VERSION) {
        return fail(RULEC_BAD_WEIGHTS, "%s: it has format version %" PRIu64 ", but this library reads version %d", path,
                    word_at(head + 8), FORMAT_VERSION);
    }
    if (word_at(head + 16) != FILE_SIZE || word_at(head + 24) != CHECKSUM) {
        return fail(RULEC_BAD_WEIGHTS, "%s: these weights were built for another library", path);
    }
    if (status.st_size != FILE_SIZE) {
        return fail(RULEC_BAD_WEIGHTS, "%s: it has %zu bytes, but should have %zu", path, (size_t)status.st_size,
                    (size_t)FILE_SIZE);
    }
    TRY(reserve(file, FILE_SIZE));
    TRY(read_start(path, descriptor, file->start, FILE_SIZE));
    if (checksum(file->start) != CHECKSUM) return fail(RULEC_BAD_WEIGHTS, "%s: it is damaged: its checksum is wrong", path);
    return RULEC_OK;
}

static rulec_status load_weights(const char *path, struct pages *file) {
    // Opening a pipe would otherwise wait for a writer.
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0) return fail(RULEC_BAD_WEIGHTS, "%s: %s", path, strerror(errno));
    rulec_status status = read_weights(path, descriptor, file);
    close(descriptor);
    return status;
}

// Launches

static char *given_data(const model_model *model, const rulec_tensor *inputs, int64_t at) {
    return inputs[at].dtype == RULEC_DEFAULT ? model->file.start + input_ports[at].fallback : inputs[at].data;
}

// With no inputs and outputs, only the weights have addresses.
static void place_buffers(model_model *model, struct rows rows, const rulec_tensor *inputs, rulec_tensor *outputs) {
    for (int number = rows.first; number < rows.end; number++) {
        char **address = &model->addresses[number];
        int64_t at = buffers[number].at;
        switch (buffers[number].kind) {
        case UNUSED: break;
        case INPUT: *address = inputs ? given_data(model, inputs, at) : NULL; break;
        case REGISTER: *address = model->registers[at].start; break;
        case OUTPUT: *address = outputs ? outputs[at].data : NULL; break;
        case STORED: *address = model->file.start + at; break;
        case PACKED: *address = (char *)((uintptr_t)model->packed.start + (uintptr_t)at); break;
        case ARENA: *address = (char *)((uintptr_t)model->arena.start + (uintptr_t)model->values[at]); break;
        }
    }
}

static rulec_status perform(model_model *model, const struct launch *launch) {
    const int64_t *values = model->values;
    int64_t tasks = values[launch->tasks];
    if (tasks <= 0) return RULEC_OK;
    for (int at = 0; at < launch->arguments; at++) {
        struct argument argument = arguments[launch->first_argument + at];
        uintptr_t base = argument.buffer < 0 ? 0 : (uintptr_t)model->addresses[argument.buffer];
        model->arguments[at] = (int64_t)(base + (uintptr_t)values[argument.term]);
    }
    int64_t pieces = sum(product(values[launch->bytes], 2), values[launch->flops]) / GRAIN_COST;
    int64_t grain = pieces > 1 ? (tasks - 1) / pieces + 1 : tasks;
    share_out(&model->pool, &(struct job){launch->kernel, model->arguments, model->scratch.start, tasks, grain});
    int64_t found = INT64_MIN;
    if (launch->flag >= 0) memcpy(&found, model->addresses[launch->flag], sizeof found);
    if (found == INT64_MIN) return RULEC_OK;
    if (launch->size < 0) return fail(RULEC_BAD_VALUE, "%s: an integer is divided by zero", launch->node);
    return fail(RULEC_BAD_VALUE, "%s: the index %" PRId64 " is out of range for an axis of size %" PRId64, launch->node,
                found, values[launch->size]);
}

static rulec_status perform_block(model_model *model, const struct block *block, const rulec_tensor *inputs,
                                  rulec_tensor *outputs) {
    TRY(reserve(&model->arena, model->values[block->arena]));
    place_buffers(model, block->buffers, inputs, outputs);
    for (int at = block->launches.first; at < block->launches.end; at++) TRY(perform(model, &launches[at]));
    return RULEC_OK;
}

static rulec_status set_up(model_model *model, const char *weights, int threads) {
    TRY(load_weights(weights, &model->file));
    if (!start_pool(&model->pool, threads)) return fail(RULEC_NO_MEMORY, "cannot allocate the threads");
    TRY(reserve(&model->scratch, product(SCRATCH, model->pool.threads)));
    TRY(reserve(&model->packed, PACKED_SIZE));
    evaluate(NULL, model->values);
    place_buffers(model, blocks->buffers, NULL, NULL);
    const struct spent *tensor = spent_tensors;
    for (int at = 0; at < SETUP_COUNT; at++) {
        TRY(perform(model, &setup[at]));
        for (; tensor < spent_tensors + SPENT_COUNT && tensor->launch == at; tensor++) forget(&model->file, tensor);
    }
    return RULEC_OK;
}
