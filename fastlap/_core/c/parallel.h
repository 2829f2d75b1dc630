/* A parallel loop on threads that last only as long as it does, so that a fork never inherits a dead pool. */
#ifndef FASTLAP_PARALLEL_H
#define FASTLAP_PARALLEL_H

#include <pthread.h>
#include <stdatomic.h>
#include <stddef.h>

#define MAX_WORKERS 32

typedef void (*Task)(void *job, ptrdiff_t index, int worker);

typedef struct {
    Task task;
    void *job;
    ptrdiff_t count;
    atomic_ptrdiff_t next;
    atomic_int workers;
} Loop;

static inline void *run_tasks(void *argument) {
    Loop *loop = argument;
    int worker = atomic_fetch_add(&loop->workers, 1);
    for (ptrdiff_t index; (index = atomic_fetch_add(&loop->next, 1)) < loop->count;) loop->task(loop->job, index, worker);
    return NULL;
}

/* Calls task(job, index, worker) for each index below count, with worker below `workers`. The caller is one of them. */
static inline void parallel_for(int workers, ptrdiff_t count, Task task, void *job) {
    Loop loop = {task, job, count, 0, 0};
    pthread_t threads[MAX_WORKERS];
    int started = 0;
    while (started + 1 < workers && started + 1 < count && started < MAX_WORKERS &&
           pthread_create(&threads[started], NULL, run_tasks, &loop) == 0)
        started++;
    run_tasks(&loop);
    while (started) pthread_join(threads[--started], NULL);
}

#endif
