/* memo.h: the plans that a tuner has given out. A reload finds its plan here when the cache that
 * held it is locked, damaged or gone, or never could be written. */
#pragma once

#include "tune/cache/stored_plan.h"

/* Starts zeroed. */
typedef struct {
    void *root; /* a tsearch tree, with one plan for each key */
} cvd_memos;

cvd_status cvd_memo_keep(cvd_memos *memos, const cvd_plan_key *key, const cvd_plan *plan,
                         cvd_error *err);

/* True, and the caller owns *out, if there is a plan for the key that the current pins and bans
 * allow. One that the heuristic made counts only with `guesses_too`. */
bool cvd_memo_recall(const cvd_memos *memos, const cvd_plan_key *key, bool guesses_too,
                     cvd_plan *out);

void cvd_memos_free(cvd_memos *memos);
