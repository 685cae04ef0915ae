/* plan_builder.h: makes the plan for a bucket that has no stored one. It lists every step that the
 * plan could use, and chooses the best of them by the results known so far. */
#pragma once

#include "tune/internal.h"

/* Starts zeroed. */
typedef struct {
    cvd_plan_key key;
    cvd_group *groups;      /* as cvd_groups_list gives them */
    cvd_problem **problems; /* by group; the tuner owns them */
    int group_count, single_count;
} cvd_plan_builder;

cvd_status cvd_plan_builder_open(cvd_plan_builder *builder, cvd_tuner *tuner,
                                 const cvd_plan_key *key, cvd_error *err);
void cvd_plan_builder_close(cvd_plan_builder *builder); /* accepts a zeroed or half-opened one */

/* Takes the winners, or in heuristic mode the cost model's pick where there is no winner to trust.
 * The source is "heuristic" if it took such a pick, else "cache". The caller owns *out, on failure
 * too. If handicaps is not NULL, each group's time is multiplied by its handicap first. */
cvd_status cvd_plan_builder_choose(const cvd_plan_builder *builder, const double *handicaps,
                                   cvd_plan *out, cvd_error *err);

/* Whether the group lacks results that a plan has to have. A fused step that was never raced
 * does not: like a new algorithm, it is only a chance to do better. */
bool cvd_plan_builder_lacks(const cvd_plan_builder *builder, int group);

/* "layer conv1 (conv 7x7/2 ...) at batch 8". */
typedef struct {
    char text[320];
} cvd_group_text;

cvd_group_text cvd_plan_builder_describe(const cvd_plan_builder *builder, int group);
