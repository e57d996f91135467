
// Threads that wait for the tasks of a launch, as those of a session do.

enum { MAX_THREADS = 1024, SPIN_ALONE_NS = 30000, SPIN_NS = 500000 };

struct job {
    kernel_entry *kernel;
    const int64_t *arguments;
    char *scratch;
    int64_t tasks, grain;
};

struct worker {
    // How much of its share of the tasks is taken. CPUs fetch cache lines in pairs.
    _Alignas(128) _Atomic int64_t taken;
    struct pool *pool;
    pthread_t thread;
};

struct pool {
    // Grows with each job.
    _Alignas(128) _Atomic uint64_t generation;
    // How many workers may be looking at the job.
    _Alignas(128) _Atomic int busy;
    // NULL between jobs.
    _Alignas(128) const struct job *_Atomic job;
    _Atomic int sleepers;
    _Atomic bool closed;
    pthread_mutex_t mutex;
    pthread_cond_t wake;
    // The first is the caller.
    struct worker *workers;
    int threads;
    // The one that the workers are in.
    pid_t process;
};

static int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

// One round of a wait that began at `start`. False once the wait is long.
static bool spin(int64_t start) {
    int64_t waited = nanoseconds() - start;
    if (waited >= SPIN_ALONE_NS) {
        sched_yield();
    } else {
#if defined(__x86_64__)
        __builtin_ia32_pause();
#else
        __asm__ volatile("yield");
#endif
    }
    return waited < SPIN_NS;
}

// A thread goes through its own share in order, which prefetching counts on, and then helps with the others.
static void work_on(struct pool *pool, const struct job *job, int thread) {
    int64_t share = (job->tasks + pool->threads - 1) / pool->threads;
    char *scratch = job->scratch + (size_t)thread * SCRATCH;
    for (int turn = 0; turn < pool->threads; turn++) {
        int owner = (thread + turn) % pool->threads;
        int64_t end = (owner + 1) * share < job->tasks ? (owner + 1) * share : job->tasks, first;
        while ((first = owner * share + atomic_fetch_add(&pool->workers[owner].taken, job->grain)) < end) {
            job->kernel(job->arguments, first, first + job->grain < end ? first + job->grain : end, scratch);
        }
    }
}

static void *serve(void *argument) {
    struct worker *worker = argument;
    struct pool *pool = worker->pool;
    for (uint64_t seen = 0;;) {
        int64_t start = nanoseconds();
        while (pool->generation == seen && spin(start)) {
        }
        if (pool->generation == seen) {
            pthread_mutex_lock(&pool->mutex);
            pool->sleepers++;
            while (pool->generation == seen) pthread_cond_wait(&pool->wake, &pool->mutex);
            pool->sleepers--;
            pthread_mutex_unlock(&pool->mutex);
        }
        seen = pool->generation;
        if (pool->closed) return NULL;
        pool->busy++;
        const struct job *job = pool->job;
        if (job) work_on(pool, job, (int)(worker - pool->workers));
        pool->busy--;
    }
}

static void announce(struct pool *pool) {
    pool->generation++;
    if (pool->sleepers > 0) {
        pthread_mutex_lock(&pool->mutex);
        pthread_cond_broadcast(&pool->wake);
        pthread_mutex_unlock(&pool->mutex);
    }
}

// `pool` starts as zeros. It gets fewer threads if the system refuses to start them.
static bool start_pool(struct pool *pool, int threads) {
    pool->process = getpid();
    if (threads == 0) threads = available_cores();
    if (threads > MAX_THREADS) threads = MAX_THREADS;
    pool->workers = aligned_alloc(_Alignof(struct worker), (size_t)threads * sizeof(struct worker));
    if (!pool->workers) return false;
    pthread_mutex_init(&pool->mutex, NULL);
    pthread_cond_init(&pool->wake, NULL);
    for (pool->threads = 1; pool->threads < threads; pool->threads++) {
        struct worker *worker = &pool->workers[pool->threads];
        worker->pool = pool;
        if (pthread_create(&worker->thread, NULL, serve, worker) != 0) break;
    }
    return true;
}

// A forked child has the pool without its workers, and does all tasks itself.
static void notice_fork(struct pool *pool) {
    if (pool->threads > 1 && pool->process != getpid()) pool->threads = 1;
}

static void stop_pool(struct pool *pool) {
    if (!pool->workers) return;
    if (pool->process != getpid()) {
        free(pool->workers);
        return;
    }
    pool->closed = true;
    announce(pool);
    for (int thread = 1; thread < pool->threads; thread++) pthread_join(pool->workers[thread].thread, NULL);
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->mutex);
    free(pool->workers);
}

static void share_out(struct pool *pool, const struct job *job) {
    if (job->tasks <= job->grain || pool->threads == 1) {
        job->kernel(job->arguments, 0, job->tasks, job->scratch);
        return;
    }
    for (int thread = 0; thread < pool->threads; thread++) pool->workers[thread].taken = 0;
    pool->job = job;
    announce(pool);
    work_on(pool, job, 0);
    // Every task is taken. A worker that has not counted itself busy by now will find no job.
    pool->job = NULL;
    for (int64_t start = nanoseconds(); pool->busy > 0;) spin(start);
}
