/* internal.h: the inside of a tuner, for the files that make up its interface. */
#pragma once

#include "tune/cache/store.h"
#include "tune/search/memo.h"
#include "tune/search/progress.h"

struct cvd_tuner {
    cvd_tuner_options options;
    cvd_store store;
    cvd_problem_table problems;
    cvd_memos memos;
    cvd_cache_trouble usual_trouble; /* the caches' state when the rules were last read */
    int64_t gave_up_ns;              /* when the last job gave up on a locked cache, or 0 */
    _Atomic uint64_t races, cache_hits, provisional_plans;
    pthread_mutex_t at_work; /* held while a job runs, and by snapshot.c to read the caches */
    cvd_progress_board board;
};

/* The step's problem, with its candidates and what the caches held when it was first asked for. */
cvd_status cvd_tuner_problem(cvd_tuner *tuner, const cvd_step *step, cvd_problem **out,
                             cvd_error *err);
