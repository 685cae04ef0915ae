/* race.h: times one problem's shortlist in the racing process, checks the candidates that could
 * matter, and times the finalists again. */
#pragma once

#include "tune/process/client.h"
#include "tune/search/progress.h"

/* A guess at how long the race takes, in the unit that it reports to progress. */
double cvd_race_work(const cvd_problem *problem, size_t limit_bytes);

/* Starts the racer when it needs one, and leaves it running. Marks what it learned as unsaved. If
 * it fails or is canceled, only the exclusions remain, so the problem is still a miss. The times
 * are provisional if the device is known to be `shared`, or if many of them were disturbed. */
cvd_status cvd_race_run(cvd_problem *problem, size_t limit_bytes, cvd_racer_client *racer,
                        bool shared, cvd_progress *progress, cvd_error *err);
