#include "tune/internal.h"

#include <stdlib.h>

cvd_status cvd_tuner_open(cvd_tuner **out, cvd_device *device, const cvd_tuner_options *options,
                          cvd_error *err)
{
    cvd_tuner *tuner = calloc(1, sizeof *tuner);
    cvd_cache **caches = calloc(options->cache_count + 1, sizeof(cvd_cache *));
    if (!tuner || !caches) {
        free(tuner);
        free(caches);
        return cvd_fail(err, CVD_ENOMEM, "open the tuner: out of host memory");
    }
    tuner->options = *options;
    tuner->store = (cvd_store){.device = device,
                               .caches = caches,
                               .cache_count = options->cache_count,
                               .renews = options->renews};
    tuner->usual_trouble =
        CVD_CACHE_LOCKED; /* the worst state, so that the first read is accepted */
    pthread_mutex_init(&tuner->at_work, NULL);
    pthread_mutex_init(&tuner->board.lock, NULL);

    cvd_status status = CVD_OK;
    for (size_t i = 0; status == CVD_OK && i < options->cache_count; i++)
        status = cvd_cache_create(&caches[i], options->cache_paths[i],
                                  i + 1 == options->cache_count, err);
    if (status == CVD_OK)
        *out = tuner;
    else
        cvd_tuner_close(tuner);
    return status;
}

void cvd_tuner_close(cvd_tuner *tuner)
{
    if (!tuner)
        return;
    for (size_t i = 0; i < tuner->store.cache_count; i++)
        cvd_cache_destroy(tuner->store.caches[i]);
    free(tuner->store.caches);
    cvd_overrides_free(&tuner->store.rules);
    cvd_memos_free(&tuner->memos);
    cvd_problem_table_free(&tuner->problems);
    pthread_mutex_destroy(&tuner->at_work);
    pthread_mutex_destroy(&tuner->board.lock);
    free(tuner);
}

cvd_tuning_counts cvd_tuner_counts(const cvd_tuner *tuner)
{
    return (cvd_tuning_counts){tuner->races, tuner->cache_hits, tuner->provisional_plans,
                               !tuner->store.lost_writes};
}

cvd_status cvd_tuner_problem(cvd_tuner *tuner, const cvd_step *step, cvd_problem **out,
                             cvd_error *err)
{
    CVD_TRY(cvd_problem_table_find(&tuner->problems, step, out, err));
    return (*out)->loaded ? CVD_OK : cvd_store_load_results(&tuner->store, *out, err);
}
