/* ranking.h: the rules that turn a problem's results into decisions. They read no clock and no
 * cache, so the same results and workspace limit always give the same answers. */
#pragma once

#include "tune/search/problem_table.h"

bool cvd_entry_fits(const cvd_entry *entry, size_t limit_bytes);
/* Whether it fits, and is neither banned nor known to fail. */
bool cvd_entry_is_eligible(const cvd_entry *entry, size_t limit_bytes);

/* Whether noise could have put the entry behind that time, which earns it a place in a final. */
bool cvd_entry_is_close(const cvd_entry *entry, double best_s);

/* The shortest checked times under a limit, or INFINITY. */
typedef struct {
    double pinned_s, unpinned_s;
} cvd_best_times;

cvd_best_times cvd_rank_best_times(const cvd_problem *problem, size_t limit_bytes);

/* Negative if a is the better of two timed entries: pinned ones first, then finalists that are
 * close to the best time, then by time, then by name. For given best times it is a strict order. */
int cvd_entry_compare(const cvd_entry *a, const cvd_entry *b, const cvd_best_times *best_times);

/* The best checked candidate under the limit, or NULL. */
const cvd_entry *cvd_rank_winner(const cvd_problem *problem, size_t limit_bytes);

/* The eligible candidate with the lowest estimate, a pinned one if there is any; or NULL. */
const cvd_entry *cvd_rank_heuristic(const cvd_problem *problem, size_t limit_bytes);

/* Whether results[index] has no outcome yet and is worth racing: it is among the 32 lowest
 * estimates that fit and are not known to fail, or is the lowest of its algorithm, which gives the
 * baseline a place too. Pinned candidates have a shortlist of their own. */
bool cvd_rank_awaits_race(const cvd_problem *problem, int index, size_t limit_bytes);

/* The fastest unchecked candidate that could matter, or CVD_NO_ENTRY: a contender, the best of its
 * algorithm, or the winner under some lower limit. */
int cvd_rank_next_check(const cvd_problem *problem, size_t limit_bytes);

enum { CVD_MAX_CONTENDERS = 7 };

/* The winner, and then the checked candidates close enough to beat it inside a network, best first.
 * Returns how many there are. */
int cvd_rank_contenders(const cvd_problem *problem, size_t limit_bytes,
                        const cvd_entry *out[CVD_MAX_CONTENDERS]);

typedef enum {
    CVD_NEED_NOTHING,   /* a race would add nothing that counts */
    CVD_NEED_NEWCOMERS, /* there is a winner, but this limit lets in what a lower one kept out */
    CVD_NEED_OWED,      /* a shortlisted candidate must race again, or a pinned one has no result */
    CVD_NEED_WINNER     /* no checked candidate fits */
} cvd_need;

cvd_need cvd_rank_need(const cvd_problem *problem, size_t limit_bytes);
