#include "tune/search/memo.h"

#include "tune/cache/overrides.h"

#include <stdlib.h>
#include <string.h>

struct cvd_memo {
    cvd_memo *next;
    char graph[sizeof((cvd_plan_key){0}).graph];
    cvd_precision precision;
    size_t workspace_limit_bytes;
    cvd_text rule_ids;
    cvd_plan outline; /* without its choices, which borrow a graph that will be freed */
    cvd_stored_step steps[];
};

static cvd_memo **find(cvd_memo **at, const cvd_plan_key *key)
{
    while (*at && (strcmp((*at)->graph, key->graph) != 0 || (*at)->outline.batch != key->batch ||
                   (*at)->precision != key->job->precision ||
                   (*at)->workspace_limit_bytes != key->job->workspace_limit_bytes))
        at = &(*at)->next;
    return at;
}

static void drop(cvd_memo **at)
{
    cvd_memo *memo = *at;
    *at = memo->next;
    cvd_text_free(&memo->rule_ids);
    free(memo);
}

cvd_status cvd_memo_keep(cvd_memo **memos, const cvd_plan_key *key, const cvd_plan *plan,
                         cvd_error *err)
{
    cvd_text rule_ids = {0};
    cvd_overrides_list_ids(key, &rule_ids);
    const size_t bytes = sizeof(cvd_memo) + (size_t)plan->choice_count * sizeof(cvd_stored_step);
    cvd_memo *memo = rule_ids.failed ? NULL : calloc(1, bytes);
    if (!memo) {
        cvd_text_free(&rule_ids);
        return cvd_fail(err, CVD_ENOMEM, "keep a plan: out of host memory");
    }
    memcpy(memo->graph, key->graph, sizeof memo->graph);
    memo->precision = key->job->precision;
    memo->workspace_limit_bytes = key->job->workspace_limit_bytes;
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
    cvd_memo **earlier = find(memos, key);
    if (*earlier)
        drop(earlier);
    memo->next = *memos;
    *memos = memo;
    return CVD_OK;
}

bool cvd_memo_recall(cvd_memo *memos, const cvd_plan_key *key, bool guesses_too, cvd_plan *out)
{
    const cvd_memo *memo = *find(&memos, key);
    if (!memo)
        return false;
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

void cvd_memos_free(cvd_memo *memos)
{
    while (memos)
        drop(&memos);
}
