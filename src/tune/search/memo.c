#include "tune/search/memo.h"

#include "tune/cache/overrides.h"

#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    char text[80];
} memo_key;

typedef struct {
    memo_key key; /* first, so that a key alone can be looked up */
    cvd_text rule_ids;
    cvd_plan outline; /* without its choices, which borrow a graph that will be freed */
    cvd_stored_step steps[];
} plan_memo;

static memo_key key_of(const cvd_plan_key *key)
{
    memo_key out;
    snprintf(out.text, sizeof out.text, "%s %d %d %zu", key->graph, key->batch,
             (int)key->job->precision, key->job->workspace_limit_bytes);
    return out;
}

static int compare_keys(const void *a, const void *b)
{
    return strcmp(a, b);
}

static void free_memo(void *memo)
{
    cvd_text_free(&((plan_memo *)memo)->rule_ids);
    free(memo);
}

cvd_status cvd_memo_keep(cvd_memos *memos, const cvd_plan_key *key, const cvd_plan *plan,
                         cvd_error *err)
{
    cvd_text rule_ids = {0};
    cvd_overrides_list_ids(key, &rule_ids);
    const size_t bytes = sizeof(plan_memo) + (size_t)plan->choice_count * sizeof(cvd_stored_step);
    plan_memo *memo = rule_ids.failed ? NULL : calloc(1, bytes);
    if (memo)
        memo->key = key_of(key);
    plan_memo **node = memo ? tsearch(memo, &memos->root, compare_keys) : NULL;
    if (!node) {
        cvd_text_free(&rule_ids);
        free(memo);
        return cvd_fail(err, CVD_ENOMEM, "keep a plan: out of host memory");
    }
    if (*node != memo)
        free_memo(*node);
    *node = memo;
    memo->rule_ids = rule_ids;
    memo->outline = *plan;
    memo->outline.choices = NULL;
    for (int i = 0; i < plan->choice_count; i++) {
        const cvd_choice *choice = &plan->choices[i];
        memo->steps[i] = (cvd_stored_step){.group.layer_count = choice->layer_count,
                                           .name = cvd_candidate_name_of(&choice->candidate),
                                           .seconds = choice->seconds};
        memcpy(memo->steps[i].group.layers, choice->layers, sizeof choice->layers);
    }
    return CVD_OK;
}

bool cvd_memo_recall(const cvd_memos *memos, const cvd_plan_key *key, bool guesses_too,
                     cvd_plan *out)
{
    const memo_key wanted = key_of(key);
    plan_memo *const *node = tfind(&wanted, &memos->root, compare_keys);
    if (!node)
        return false;
    const plan_memo *memo = *node;
    const bool guessed = strcmp(memo->outline.source, "heuristic") == 0;
    cvd_plan restored;
    if ((guessed && !guesses_too) || !cvd_plan_restore(key, memo->steps, memo->outline.choice_count,
                                                       memo->outline.hash, &restored))
        return false;
    if (!cvd_overrides_allow(key, &restored, memo->rule_ids.data ? memo->rule_ids.data : "")) {
        cvd_plan_free(&restored);
        return false;
    }
    *out = memo->outline;
    out->choices = restored.choices;
    out->source = guessed ? "heuristic" : "cache";
    return true;
}

void cvd_memos_free(cvd_memos *memos)
{
    tdestroy(memos->root, free_memo);
    memos->root = NULL;
}
