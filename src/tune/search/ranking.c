#include "tune/search/ranking.h"

#include <math.h>
#include <string.h>

/* The cost models only estimate, so a race takes many of their picks, but not all. */
enum { SHORTLIST_LENGTH = 32 };

/* How far behind the best a candidate may be and still win inside the network, or in a final. Its
 * own spread adds to the latter margin. */
static const double CONTENDER_MARGIN = 0.3, FINALIST_MARGIN = 0.08, MAX_SPREAD = 0.5;

bool cvd_entry_fits(const cvd_entry *entry, size_t limit_bytes)
{
    return entry->candidate.config.workspace_bytes <= limit_bytes;
}

bool cvd_entry_is_eligible(const cvd_entry *entry, size_t limit_bytes)
{
    return cvd_entry_fits(entry, limit_bytes) && !entry->banned &&
           !cvd_outcome_is_failure(entry->outcome);
}

bool cvd_entry_is_close(const cvd_entry *entry, double best_s)
{
    return entry->seconds <= best_s * (1 + FINALIST_MARGIN + fmin(entry->spread, MAX_SPREAD));
}

cvd_best_times cvd_rank_best_times(const cvd_problem *problem, size_t limit_bytes)
{
    cvd_best_times best_times = {INFINITY, INFINITY};
    for (int i = 0; i < problem->result_count; i++) {
        const cvd_entry *entry = &problem->results[i].entry;
        double *best_s = entry->pinned ? &best_times.pinned_s : &best_times.unpinned_s;
        if (entry->outcome == CVD_OUTCOME_OK && cvd_entry_is_eligible(entry, limit_bytes))
            *best_s = fmin(*best_s, entry->seconds);
    }
    return best_times;
}

/* A finalist's long timing is more reliable than another candidate's brief one, so it comes first.
 * But its final may have been run under another limit or other rules, so that holds only while
 * noise could explain the gap. */
static bool is_favoured(const cvd_entry *entry, const cvd_best_times *best_times)
{
    return entry->finalist &&
           cvd_entry_is_close(entry, entry->pinned ? best_times->pinned_s : best_times->unpinned_s);
}

int cvd_entry_compare(const cvd_entry *a, const cvd_entry *b, const cvd_best_times *best_times)
{
    if (a->pinned != b->pinned)
        return a->pinned ? -1 : 1;
    if (is_favoured(a, best_times) != is_favoured(b, best_times))
        return is_favoured(a, best_times) ? -1 : 1;
    if (a->seconds != b->seconds)
        return a->seconds < b->seconds ? -1 : 1;
    const int order = strcmp(a->candidate.algorithm->name, b->candidate.algorithm->name);
    return order ? order : strcmp(a->candidate.config.text, b->candidate.config.text);
}

const cvd_entry *cvd_rank_winner(const cvd_problem *problem, size_t limit_bytes)
{
    const cvd_best_times best_times = cvd_rank_best_times(problem, limit_bytes);
    const cvd_entry *best = NULL;
    for (int i = 0; i < problem->result_count; i++) {
        const cvd_entry *entry = &problem->results[i].entry;
        if (entry->outcome == CVD_OUTCOME_OK && cvd_entry_is_eligible(entry, limit_bytes) &&
            (!best || cvd_entry_compare(entry, best, &best_times) < 0))
            best = entry;
    }
    return best;
}

const cvd_entry *cvd_rank_heuristic(const cvd_problem *problem, size_t limit_bytes)
{
    const cvd_entry *pick = NULL;
    for (int i = 0; i < problem->result_count; i++) {
        const cvd_entry *entry = &problem->results[i].entry;
        if (cvd_entry_is_eligible(entry, limit_bytes) && (!pick || entry->pinned > pick->pinned))
            pick = entry;
    }
    return pick;
}

bool cvd_rank_awaits_race(const cvd_problem *problem, int index, size_t limit_bytes)
{
    const cvd_entry *entry = &problem->results[index].entry;
    if (cvd_outcome_is_settled(entry->outcome) || !cvd_entry_is_eligible(entry, limit_bytes))
        return false;
    int ahead = 0;
    bool leads_algorithm = true;
    for (int i = 0; i < index; i++) {
        const cvd_entry *other = &problem->results[i].entry;
        if (cvd_entry_is_eligible(other, limit_bytes) && other->pinned >= entry->pinned) {
            ahead++;
            leads_algorithm &= other->candidate.algorithm != entry->candidate.algorithm;
        }
    }
    return ahead < SHORTLIST_LENGTH || leads_algorithm;
}

static bool could_matter(const cvd_problem *problem, const cvd_entry *entry, size_t limit_bytes)
{
    int ahead = 0;
    bool close = true, leads_algorithm = true, leads_workspace = true;
    for (int i = 0; i < problem->result_count; i++) {
        const cvd_entry *other = &problem->results[i].entry;
        if (other->outcome != CVD_OUTCOME_OK || !cvd_entry_is_eligible(other, limit_bytes) ||
            other->seconds > entry->seconds || other->pinned < entry->pinned)
            continue;
        ahead++;
        close &= entry->seconds <= other->seconds * (1 + CONTENDER_MARGIN);
        leads_algorithm &= other->candidate.algorithm != entry->candidate.algorithm;
        leads_workspace &= !cvd_entry_fits(other, entry->candidate.config.workspace_bytes);
    }
    return (close && ahead < CVD_MAX_CONTENDERS) || leads_algorithm || leads_workspace;
}

int cvd_rank_next_check(const cvd_problem *problem, size_t limit_bytes)
{
    int next = CVD_NO_ENTRY;
    for (int i = 0; i < problem->result_count; i++) {
        const cvd_entry *entry = &problem->results[i].entry;
        if (entry->outcome == CVD_OUTCOME_UNCHECKED && cvd_entry_is_eligible(entry, limit_bytes) &&
            (next == CVD_NO_ENTRY || entry->seconds < problem->results[next].entry.seconds) &&
            could_matter(problem, entry, limit_bytes))
            next = i;
    }
    return next;
}

int cvd_rank_contenders(const cvd_problem *problem, size_t limit_bytes,
                        const cvd_entry *out[CVD_MAX_CONTENDERS])
{
    const cvd_best_times best_times = cvd_rank_best_times(problem, limit_bytes);
    int count = 0;
    const cvd_entry *next = cvd_rank_winner(problem, limit_bytes);
    while (next && count < CVD_MAX_CONTENDERS) {
        const cvd_entry *last = out[count++] = next;
        next = NULL;
        for (int i = 0; i < problem->result_count; i++) {
            const cvd_entry *entry = &problem->results[i].entry;
            if (entry->outcome == CVD_OUTCOME_OK && cvd_entry_is_eligible(entry, limit_bytes) &&
                entry->pinned == out[0]->pinned &&
                entry->seconds <= out[0]->seconds * (1 + CONTENDER_MARGIN) &&
                cvd_entry_compare(entry, last, &best_times) > 0 &&
                (!next || cvd_entry_compare(entry, next, &best_times) < 0))
                next = entry;
        }
    }
    return count;
}

cvd_need cvd_rank_need(const cvd_problem *problem, size_t limit_bytes)
{
    bool any = false, newcomer = false;
    for (int i = 0; i < problem->result_count; i++) {
        if (!cvd_rank_awaits_race(problem, i, limit_bytes))
            continue;
        if (problem->results[i].owed)
            return CVD_NEED_OWED;
        any = true;
        newcomer |= cvd_outcome_is_kept_out(problem->results[i].entry.outcome);
    }
    const cvd_entry *winner = cvd_rank_winner(problem, limit_bytes);
    const int unchecked = cvd_rank_next_check(problem, limit_bytes);
    if (!winner)
        return any || unchecked != CVD_NO_ENTRY ? CVD_NEED_WINNER : CVD_NEED_NOTHING;
    if (cvd_rank_heuristic(problem, limit_bytes)->pinned && !winner->pinned)
        return CVD_NEED_OWED;
    newcomer |=
        unchecked != CVD_NO_ENTRY && problem->results[unchecked].entry.seconds < winner->seconds;
    return newcomer ? CVD_NEED_NEWCOMERS : CVD_NEED_NOTHING;
}
