/* A parallel loop, whose helper threads wait a moment for another loop and then end.
 *
 * Starting and joining a thread takes about 50 microseconds, which passes in quick succession thus seldom pay. A loop
 * never waits for a helper that has not begun its work. So it cannot hang in a forked child, as a lasting pool does.
 */
#ifndef FASTLAP_PARALLEL_H
#define FASTLAP_PARALLEL_H

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>
#include <time.h>

/* A sum is cut into at most MAX_CHUNKS parts (parallel.pxd), so more threads would have nothing to do. */
#define MAX_WORKERS 32
/* For all the loops of one module that run at once. A loop that finds none free runs with fewer helpers. */
#define SEATS (2 * MAX_WORKERS)
/* A thread with nothing to do polls for this long, which spans the Python between two passes of an optimiser. After the
 * shorter time it gives way to any other thread that needs its core. */
#define POLLING_SECONDS 3e-4
#define SPINNING_SECONDS 2e-5
/* A helper takes no further loop after about one time slice. BLAS's threads spin for a tenth of a second after each
 * call, and the scheduler would then stop it for their turn in the middle of a task. A new thread owes them none. */
#define HELPER_SECONDS 2e-3

typedef void (*Task)(void *job, ptrdiff_t index, int worker);

typedef struct {
    Task task;
    void *job;
    ptrdiff_t count;
    atomic_ptrdiff_t next; /* the first index that no thread has taken */
    atomic_int workers;    /* how many threads have begun */
    atomic_int finished;   /* how many helpers have left the loop */
} Loop;

/* The place of one helper. Its state is one of these, or else the address of a Loop that is on offer to it. */
enum { SEAT_VACANT, SEAT_IDLE, SEAT_BUSY };
typedef struct {
    _Alignas(64) atomic_uintptr_t state;
    _Atomic double polled; /* when its helper last looked for work */
#ifdef __GLIBC__
    cpu_set_t cores; /* those that the thread which started it may run on */
#endif
} Seat;

static Seat seats[SEATS];

static inline int change_state(Seat *seat, uintptr_t from, uintptr_t to) {
    return atomic_compare_exchange_strong(&seat->state, &from, to);
}

static inline double monotonic_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + 1e-9 * now.tv_nsec;
}

static inline void run_tasks(Loop *loop) {
    int worker = atomic_fetch_add(&loop->workers, 1);
    for (ptrdiff_t index; (index = atomic_fetch_add(&loop->next, 1)) < loop->count;)
        loop->task(loop->job, index, worker);
}

#ifdef __GLIBC__
#define current_core sched_getcpu

/* Linux often queues a new thread behind its parent for milliseconds, beside an idle core. So it starts on another
 * core, and free_to_move() then lifts that limit. */
static inline void start_elsewhere(Seat *seat, pthread_attr_t *attributes) {
    int here = sched_getcpu();
    if (sched_getaffinity(0, sizeof seat->cores, &seat->cores) || here < 0 || CPU_COUNT(&seat->cores) < 2) return;
    cpu_set_t others = seat->cores;
    CPU_CLR(here, &others);
    pthread_attr_setaffinity_np(attributes, sizeof others, &others);
}
#define free_to_move(seat) sched_setaffinity(0, sizeof(cpu_set_t), &(seat)->cores)
#else
#define current_core() -1
#define start_elsewhere(seat, attributes)
#define free_to_move(seat)
#endif

static inline void *run_helper(void *argument) {
    Seat *seat = argument;
    free_to_move(seat);
    double born = monotonic_seconds(), idle_since = born;
    for (;;) {
        uintptr_t state = atomic_load(&seat->state);
        if (state > SEAT_BUSY && change_state(seat, state, SEAT_BUSY)) {
            run_tasks((Loop *)state);
            atomic_store(&seat->polled, idle_since = monotonic_seconds());
            int is_old = idle_since > born + HELPER_SECONDS;
            atomic_store(&seat->state, is_old ? SEAT_VACANT : SEAT_IDLE);
            atomic_fetch_add(&((Loop *)state)->finished, 1); /* last, as the loop may then be gone */
            if (is_old) return NULL;
        }
        double now = monotonic_seconds();
        if (now > idle_since + POLLING_SECONDS && change_state(seat, SEAT_IDLE, SEAT_VACANT)) return NULL;
        atomic_store(&seat->polled, now);
        if (now > idle_since + SPINNING_SECONDS) sched_yield();
    }
}

/* A forked child has none of its parent's helpers. */
static inline void vacate_seats(void) {
    for (int i = 0; i < SEATS; i++) atomic_store(&seats[i].state, SEAT_VACANT);
}
static inline void vacate_seats_at_fork(void) { pthread_atfork(NULL, NULL, vacate_seats); }

/* Offers the loop to this seat's helper if that is polling, or to a new one if the seat is vacant. False otherwise. */
static inline int offer_loop(Loop *loop, Seat *seat) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    double now = monotonic_seconds();
    int has_core = now < atomic_load(&seat->polled) + SPINNING_SECONDS;
    if (has_core && change_state(seat, SEAT_IDLE, (uintptr_t)loop)) return 1;
    if (!change_state(seat, SEAT_VACANT, (uintptr_t)loop)) return 0;
    pthread_once(&once, vacate_seats_at_fork);
    atomic_store(&seat->polled, now + POLLING_SECONDS); /* lest the next loop start another while this one starts */
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    start_elsewhere(seat, &attributes);
    int failed = pthread_create(&thread, &attributes, run_helper, seat);
    pthread_attr_destroy(&attributes);
    if (failed) atomic_store(&seat->state, SEAT_VACANT);
    return !failed;
}

/* Calls task(job, index, worker) for each index below count, with worker below `workers`. The caller is one of them. */
static inline void parallel_for(int workers, ptrdiff_t count, Task task, void *job) {
    Loop loop = {.task = task, .job = job, .count = count};
    int helpers = 0, asked = 0;
    while (helpers + 1 < workers && helpers + 1 < count && helpers + 1 < MAX_WORKERS && asked < SEATS)
        helpers += offer_loop(&loop, &seats[asked++]);
    run_tasks(&loop);
    while (asked) helpers -= change_state(&seats[--asked], (uintptr_t)&loop, SEAT_IDLE); /* offers not taken up */
    for (double since = helpers ? monotonic_seconds() : 0; atomic_load(&loop.finished) < helpers;) {
        double waited = monotonic_seconds() - since;
        if (waited > POLLING_SECONDS) nanosleep(&(struct timespec){.tv_nsec = 20000}, NULL);
        else if (waited > SPINNING_SECONDS) sched_yield();
    }
}

#endif
