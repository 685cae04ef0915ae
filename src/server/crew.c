#include "server/crew.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

struct cvd_crew {
    pthread_mutex_t lock; /* guards the chores, the lanes, the turn and the flag */
    pthread_cond_t posted;
    STAILQ_HEAD(, cvd_chore) chores;
    atomic_int waiting;
    cvd_lane own_lane;
    uint64_t turn; /* the latest of any chore that has started */
    bool ending;
    int thread_count, threads_per_lane;
    pthread_t threads[];
};

static cvd_chore *take(cvd_crew *crew)
{
    cvd_chore *chore = STAILQ_FIRST(&crew->chores);
    while (chore && chore->lane->running == crew->threads_per_lane)
        chore = STAILQ_NEXT(chore, link);
    if (!chore)
        return NULL;
    STAILQ_REMOVE(&crew->chores, chore, cvd_chore, link);
    crew->waiting--;
    chore->lane->running++;
    if (chore->turn > crew->turn)
        crew->turn = chore->turn;
    return chore;
}

/* A chore whose lane is full is left to the threads that are running that lane's others. */
static void *work(void *argument)
{
    cvd_crew *crew = argument;
    pthread_mutex_lock(&crew->lock);
    for (const cvd_chore *chore; (chore = take(crew)) || !crew->ending;) {
        if (!chore) {
            pthread_cond_wait(&crew->posted, &crew->lock);
            continue;
        }
        cvd_lane *lane = chore->lane;
        pthread_mutex_unlock(&crew->lock);
        chore->run(chore->context);
        pthread_mutex_lock(&crew->lock);
        lane->running--;
    }
    pthread_mutex_unlock(&crew->lock);
    return NULL;
}

cvd_status cvd_crew_create(cvd_crew **out, const char *name, int threads, cvd_error *err)
{
    cvd_crew *crew = calloc(1, sizeof *crew + ((size_t)threads + 1) * sizeof(pthread_t));
    if (!crew)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory");
    pthread_mutex_init(&crew->lock, NULL);
    pthread_cond_init(&crew->posted, NULL);
    STAILQ_INIT(&crew->chores);
    crew->threads_per_lane = threads;
    for (; crew->thread_count <= threads; crew->thread_count++) {
        const int code = pthread_create(&crew->threads[crew->thread_count], NULL, work, crew);
        if (code != 0) {
            cvd_crew_destroy(crew);
            return cvd_fail(err, CVD_ENOMEM, "start a thread: %s", strerror(code));
        }
        pthread_setname_np(crew->threads[crew->thread_count], name);
    }
    *out = crew;
    return CVD_OK;
}

void cvd_crew_destroy(cvd_crew *crew)
{
    if (!crew)
        return;
    pthread_mutex_lock(&crew->lock);
    crew->ending = true;
    pthread_cond_broadcast(&crew->posted);
    pthread_mutex_unlock(&crew->lock);
    for (int i = 0; i < crew->thread_count; i++)
        pthread_join(crew->threads[i], NULL);
    pthread_cond_destroy(&crew->posted);
    pthread_mutex_destroy(&crew->lock);
    free(crew);
}

void cvd_crew_post(cvd_crew *crew, cvd_chore *chore)
{
    cvd_crew_post_in_lane(crew, &crew->own_lane, chore);
}

void cvd_crew_post_in_lane(cvd_crew *crew, cvd_lane *lane, cvd_chore *chore)
{
    pthread_mutex_lock(&crew->lock);
    crew->waiting++;
    chore->lane = lane;
    chore->turn = lane->last_turn = lane->last_turn < crew->turn ? crew->turn : lane->last_turn + 1;
    cvd_chore *before = NULL;
    for (cvd_chore *at = STAILQ_FIRST(&crew->chores); at && at->turn <= chore->turn;
         at = STAILQ_NEXT(at, link))
        before = at;
    if (before)
        STAILQ_INSERT_AFTER(&crew->chores, before, chore, link);
    else
        STAILQ_INSERT_HEAD(&crew->chores, chore, link);
    pthread_cond_signal(&crew->posted);
    pthread_mutex_unlock(&crew->lock);
}

int cvd_crew_waiting(const cvd_crew *crew)
{
    return crew->waiting;
}
