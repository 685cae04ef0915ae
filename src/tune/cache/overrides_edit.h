/* overrides_edit.h: writes pins and bans into a cache, and takes them out again. */
#pragma once

#include "tune/search/problem_table.h"

typedef struct {
    bool is_pin, undo;
    cvd_candidate_name name; /* without a revision; an empty config stands for all of them */
    const char *note;
    const cvd_device *device; /* NULL for all devices, but then without a job */
    /* The problems that it applies to: those of the job's buckets that hold the layer, or any layer
     * if that is NULL. Without a job, all problems; a new pin needs one. */
    const cvd_tuning_job *job;
    const char *layer;
} cvd_override_edit;

/* *count is how many rules were written or undone. It is an error, and changes nothing, if the
 * candidate can run none of the problems, or if there is nothing to undo. */
cvd_status cvd_override_apply(const cvd_override_edit *edit, const char *cache_path, int64_t *count,
                              cvd_error *err);
