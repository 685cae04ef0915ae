#include "server/core/thread_pool.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

struct cvd_thread_pool {
    pthread_mutex_t lock; /* guards the tasks, the lanes, the turn and the flag */
    pthread_cond_t posted;
    STAILQ_HEAD(, cvd_work) tasks;
    atomic_int waiting;
    cvd_lane own_lane;
    uint64_t turn; /* the latest of any task that has started */
    bool ending;
    int thread_count, threads_per_lane;
    pthread_t threads[];
};

static cvd_work *take(cvd_thread_pool *pool)
{
    cvd_work *work = STAILQ_FIRST(&pool->tasks);
    while (work && work->lane->running == pool->threads_per_lane)
        work = STAILQ_NEXT(work, link);
    if (!work)
        return NULL;
    STAILQ_REMOVE(&pool->tasks, work, cvd_work, link);
    pool->waiting--;
    work->lane->running++;
    if (work->turn > pool->turn)
        pool->turn = work->turn;
    return work;
}

/* A task whose lane is full is left to the threads that are running that lane's others. */
static void *run_tasks(void *argument)
{
    cvd_thread_pool *pool = argument;
    pthread_mutex_lock(&pool->lock);
    for (const cvd_work *work; (work = take(pool)) || !pool->ending;) {
        if (!work) {
            pthread_cond_wait(&pool->posted, &pool->lock);
            continue;
        }
        cvd_lane *lane = work->lane;
        pthread_mutex_unlock(&pool->lock);
        work->run(work->context);
        pthread_mutex_lock(&pool->lock);
        lane->running--;
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

cvd_status cvd_thread_pool_create(cvd_thread_pool **out, const char *name, int threads,
                                  cvd_error *err)
{
    cvd_thread_pool *pool = calloc(1, sizeof *pool + ((size_t)threads + 1) * sizeof(pthread_t));
    if (!pool)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory");
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->posted, NULL);
    STAILQ_INIT(&pool->tasks);
    pool->threads_per_lane = threads;
    for (; pool->thread_count <= threads; pool->thread_count++) {
        const int code = pthread_create(&pool->threads[pool->thread_count], NULL, run_tasks, pool);
        if (code != 0) {
            cvd_thread_pool_destroy(pool);
            return cvd_fail(err, CVD_ENOMEM, "start a thread: %s", strerror(code));
        }
        pthread_setname_np(pool->threads[pool->thread_count], name);
    }
    *out = pool;
    return CVD_OK;
}

void cvd_thread_pool_destroy(cvd_thread_pool *pool)
{
    if (!pool)
        return;
    pthread_mutex_lock(&pool->lock);
    pool->ending = true;
    pthread_cond_broadcast(&pool->posted);
    pthread_mutex_unlock(&pool->lock);
    for (int i = 0; i < pool->thread_count; i++)
        pthread_join(pool->threads[i], NULL);
    pthread_cond_destroy(&pool->posted);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

void cvd_thread_pool_post(cvd_thread_pool *pool, cvd_work *work)
{
    cvd_thread_pool_post_in_lane(pool, &pool->own_lane, work);
}

void cvd_thread_pool_post_in_lane(cvd_thread_pool *pool, cvd_lane *lane, cvd_work *work)
{
    pthread_mutex_lock(&pool->lock);
    pool->waiting++;
    work->lane = lane;
    work->turn = lane->last_turn = lane->last_turn < pool->turn ? pool->turn : lane->last_turn + 1;
    cvd_work *before = NULL;
    for (cvd_work *at = STAILQ_FIRST(&pool->tasks); at && at->turn <= work->turn;
         at = STAILQ_NEXT(at, link))
        before = at;
    if (before)
        STAILQ_INSERT_AFTER(&pool->tasks, before, work, link);
    else
        STAILQ_INSERT_HEAD(&pool->tasks, work, link);
    pthread_cond_signal(&pool->posted);
    pthread_mutex_unlock(&pool->lock);
}

int cvd_thread_pool_waiting(const cvd_thread_pool *pool)
{
    return pool->waiting;
}
