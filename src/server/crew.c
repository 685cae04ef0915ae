#include "server/crew.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

struct cvd_crew {
    pthread_mutex_t lock; /* guards the chores, the turn and the flag */
    pthread_cond_t posted;
    STAILQ_HEAD(, cvd_chore) chores;
    uint64_t turn; /* of the chore that started last */
    bool ending;
    int thread_count;
    pthread_t threads[];
};

static cvd_chore *take(cvd_crew *crew)
{
    pthread_mutex_lock(&crew->lock);
    while (STAILQ_EMPTY(&crew->chores) && !crew->ending)
        pthread_cond_wait(&crew->posted, &crew->lock);
    cvd_chore *chore = STAILQ_FIRST(&crew->chores);
    if (chore) {
        STAILQ_REMOVE_HEAD(&crew->chores, link);
        crew->turn = chore->turn;
    }
    pthread_mutex_unlock(&crew->lock);
    return chore;
}

static void *work(void *crew)
{
    for (const cvd_chore *chore; (chore = take(crew));)
        chore->run(chore->context);
    return NULL;
}

cvd_status cvd_crew_create(cvd_crew **out, const char *name, int threads, cvd_error *err)
{
    cvd_crew *crew = calloc(1, sizeof *crew + (size_t)threads * sizeof(pthread_t));
    if (!crew)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory");
    pthread_mutex_init(&crew->lock, NULL);
    pthread_cond_init(&crew->posted, NULL);
    STAILQ_INIT(&crew->chores);
    for (; crew->thread_count < threads; crew->thread_count++) {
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
    pthread_mutex_lock(&crew->lock);
    STAILQ_INSERT_TAIL(&crew->chores, chore, link);
    pthread_cond_signal(&crew->posted);
    pthread_mutex_unlock(&crew->lock);
}

void cvd_crew_post_in_lane(cvd_crew *crew, cvd_lane *lane, cvd_chore *chore)
{
    pthread_mutex_lock(&crew->lock);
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
