/* overrides.h: an operator's pins and bans, and their effect on candidates and locked plans. */
#pragma once

#include "tune/cache/stored_plan.h"

typedef struct {
    bool is_pin;
    bool for_all_problems;
    uint64_t problem;        /* the hash of its key */
    cvd_candidate_name name; /* without a revision; an empty config stands for all of them */
    char id[17];             /* a hash of all that, as plans record it */
    size_t cache;            /* the index of the one that it was read from */
} cvd_override;

/* One device's rules, with at most one pin for a problem. Starts zeroed. */
struct cvd_overrides {
    cvd_override *items;
    int count;
    bool incomplete; /* for its reader to set, when memory ran out */
};

/* An empty problem_key stands for all problems. A problem's first pin counts. False if memory ran
 * out. */
bool cvd_overrides_add(cvd_overrides *rules, size_t cache, bool is_pin, const char *problem_key,
                       const char *algorithm, const char *config);
/* Adds those of the earlier rules that came from this cache. False if memory ran out. */
bool cvd_overrides_carry_over(cvd_overrides *rules, const cvd_overrides *earlier, size_t cache);
void cvd_overrides_free(cvd_overrides *rules);

/* Whether the name, whose config may be empty, stands for the candidate. */
bool cvd_name_covers(const cvd_candidate_name *name, const cvd_candidate *candidate);

/* Sets `pinned` and `banned` in the problem's entries. */
void cvd_overrides_mark(const cvd_overrides *rules, cvd_problem *problem);

/* Appends the ids of the rules that touch any candidate of the plan's problems. */
void cvd_overrides_list_ids(const cvd_plan_key *key, cvd_text *out);

/* Whether a plan that was locked under the rules `ids` may still be used: none of those has been
 * undone, and it goes against none of the others. */
bool cvd_overrides_allow(const cvd_plan_key *key, const cvd_plan *plan, const char *ids);
