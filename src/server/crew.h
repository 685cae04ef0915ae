/* crew.h: threads for work that would hold up an I/O thread's other connections. Chores start in
 * the order posted, or in that of their lanes. Safe to use from any thread. */
#pragma once

#include "base/error.h"

#include <stdint.h>
#include <sys/queue.h>

typedef struct cvd_crew cvd_crew;

/* The poster's own memory, which the crew no longer touches once run has been called. */
typedef struct cvd_chore {
    void (*run)(void *context);
    void *context;
    uint64_t turn;
    STAILQ_ENTRY(cvd_chore) link;
} cvd_chore;

/* Lanes take turns, so a long line in one does not hold up another. A lane starts zeroed, and
 * belongs to one crew, whose lock guards it. */
typedef struct {
    uint64_t last_turn;
} cvd_lane;

/* The name, of at most 15 bytes, is what top and perf call the threads. */
cvd_status cvd_crew_create(cvd_crew **out, const char *name, int threads, cvd_error *err);
void cvd_crew_destroy(cvd_crew *crew); /* finishes what was posted; accepts NULL */
void cvd_crew_post(cvd_crew *crew, cvd_chore *chore);
void cvd_crew_post_in_lane(cvd_crew *crew, cvd_lane *lane, cvd_chore *chore);
