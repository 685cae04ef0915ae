/* progress.h: tells a person on stderr how far a race has come. A terminal gets one line that is
 * redrawn, anything else a plain line every few seconds. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct {
    bool racing;
    char name[256]; /* the job's */
    int problem_count, problems_done;
    double share_done, seconds_left; /* the latter is NaN until it can be estimated */
} cvd_race_progress;

/* A copy of the progress that other threads can read. */
typedef struct {
    pthread_mutex_t lock;
    cvd_race_progress now;
} cvd_progress_board;

/* Starts zeroed, and says nothing until it has begun. */
typedef struct {
    char name[48];
    int problem_count, problems_done;
    double work, work_done; /* in any one unit; their ratio gives the time left */
    int64_t start_ns, shown_ns;
    bool on_terminal, line_drawn;
    cvd_progress_board *board;
} cvd_progress;

/* Keeps the board up to date from now until cvd_progress_end. */
void cvd_progress_begin(cvd_progress *progress, cvd_progress_board *board, const char *name,
                        const char *device_name, int problem_count, double work);
void cvd_progress_advance(cvd_progress *progress, int problems, double work);
/* Takes the line off the terminal, so that a log line can be written. */
void cvd_progress_clear(cvd_progress *progress);
void cvd_progress_end(cvd_progress *progress, bool succeeded);
