/* A parallel loop on threads that last only as long as it does, so that a fork never inherits a dead pool. */
#ifndef FASTLAP_PARALLEL_H
#define FASTLAP_PARALLEL_H

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stddef.h>

/* A sum is cut into at most MAX_CHUNKS parts (parallel.pxd), so more threads would have nothing to do. */
#define MAX_WORKERS 32

typedef void (*Task)(void *job, ptrdiff_t index, int worker);

typedef struct {
    Task task;
    void *job;
    ptrdiff_t count;
    atomic_ptrdiff_t next; /* the first index that no thread has taken */
    atomic_int workers;    /* how many threads have begun */
#ifdef __GLIBC__
    cpu_set_t cores; /* those that the calling thread may run on */
#endif
} Loop;

static inline void *run_tasks(void *argument) {
    Loop *loop = argument;
    int worker = atomic_fetch_add(&loop->workers, 1);
    for (;;) {
        ptrdiff_t index = atomic_fetch_add(&loop->next, 1);
        if (index >= loop->count) return NULL;
        loop->task(loop->job, index, worker);
    }
}

#ifdef __GLIBC__
#define current_core sched_getcpu

/* Linux often queues a new thread behind its parent for milliseconds, beside an idle core. So it starts on another
 * core, and run_worker() then frees it to move. */
static inline void start_elsewhere(Loop *loop, pthread_attr_t *attributes) {
    int here = sched_getcpu();
    if (sched_getaffinity(0, sizeof loop->cores, &loop->cores) || here < 0 || CPU_COUNT(&loop->cores) < 2) return;
    cpu_set_t others = loop->cores;
    CPU_CLR(here, &others);
    pthread_attr_setaffinity_np(attributes, sizeof others, &others);
}

static inline void *run_worker(void *loop) {
    sched_setaffinity(0, sizeof(cpu_set_t), &((Loop *)loop)->cores);
    return run_tasks(loop);
}
#else
#define current_core() -1
#define start_elsewhere(loop, attributes)
#define run_worker run_tasks
#endif

/* Calls task(job, index, worker) for each index below count, with worker below `workers`. The caller is one of them. */
static inline void parallel_for(int workers, ptrdiff_t count, Task task, void *job) {
    Loop loop = {.task = task, .job = job, .count = count};
    pthread_t threads[MAX_WORKERS];
    int started = 0;
    if (workers > 1 && count > 1) {
        pthread_attr_t attributes;
        pthread_attr_init(&attributes);
        start_elsewhere(&loop, &attributes);
        while (started + 1 < workers && started + 1 < count && started < MAX_WORKERS &&
               pthread_create(&threads[started], &attributes, run_worker, &loop) == 0)
            started++;
        pthread_attr_destroy(&attributes);
    }
    run_tasks(&loop);
    while (started) pthread_join(threads[--started], NULL);
}

#endif
