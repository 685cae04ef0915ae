/* cover.c: a shortest path over the layers, walked from the last to the first. A state is the set
 * of earlier layers that the groups taken so far already cover, so groups may overlap and leave
 * gaps, and the work stays linear in the number of layers. */
#include "planner/cover.h"

#include <math.h>
#include <stdlib.h>

/* Per layer. Beyond it the cover is still valid, but may not be the cheapest. */
enum { MAX_STATES = 256, NONE = -1 };

typedef struct {
    uint64_t covered; /* bit i: the layer i places before the next one to be decided */
    double cost;
    int previous; /* the state that this one extends */
    int group;    /* the group that it took, or NONE */
} state;

typedef struct {
    const cvd_group *groups;
    const double *costs;
    int *own_group;  /* by layer: the group of it alone, or NONE */
    int *next_group; /* links the groups that end at one layer, starting from that layer's own */
    state *states;
    int state_count, capacity;
} search;

static uint64_t group_mask(const cvd_group *group)
{
    uint64_t mask = 0;
    for (int i = 0; i < group->layer_count; i++)
        mask |= UINT64_C(1) << (group->layers[group->layer_count - 1] - group->layers[i]);
    return mask;
}

/* Keeps the cheapest way to each set, among the states from `first` on. */
static void offer(search *s, int first, state candidate)
{
    for (int i = first; i < s->state_count; i++) {
        if (s->states[i].covered == candidate.covered) {
            if (candidate.cost < s->states[i].cost)
                s->states[i] = candidate;
            return;
        }
    }
    if (s->state_count - first < MAX_STATES)
        s->states[s->state_count++] = candidate;
}

/* Extends each state from `first` on by every way to run the layer. */
static void decide_layer(search *s, int layer, int first)
{
    const int end = s->state_count;
    for (int i = first; i < end; i++) {
        const state from = s->states[i];
        if (from.covered & 1 || s->own_group[layer] == NONE) {
            offer(s, end, (state){from.covered >> 1, from.cost, i, NONE});
            continue;
        }
        for (int g = s->own_group[layer]; g != NONE; g = s->next_group[g]) {
            const uint64_t mask = group_mask(&s->groups[g]);
            if (isfinite(s->costs[g]) && !(mask & from.covered))
                offer(s, end, (state){(from.covered | mask) >> 1, from.cost + s->costs[g], i, g});
        }
    }
}

static bool make_room(search *s)
{
    if (s->state_count + MAX_STATES <= s->capacity)
        return true;
    const int capacity = 2 * (s->state_count + MAX_STATES);
    state *states = realloc(s->states, (size_t)capacity * sizeof *states);
    if (!states)
        return false;
    s->states = states;
    s->capacity = capacity;
    return true;
}

static void link_groups(search *s, int layer_count, int group_count)
{
    for (int layer = 0; layer < layer_count; layer++)
        s->own_group[layer] = NONE;
    for (int g = 0; g < group_count; g++) {
        const int last = s->groups[g].layers[s->groups[g].layer_count - 1];
        int *link =
            s->own_group[last] == NONE ? &s->own_group[last] : &s->next_group[s->own_group[last]];
        s->next_group[g] = *link;
        *link = g;
    }
}

cvd_status cvd_cover_choose(int layer_count, const cvd_group *groups, const double *costs,
                            int group_count, int *chosen, int *chosen_count, cvd_error *err)
{
    search s = {.groups = groups, .costs = costs};
    s.next_group = calloc((size_t)group_count + 1, sizeof *s.next_group);
    s.own_group = calloc((size_t)layer_count + 1, sizeof *s.own_group);
    bool has_room = s.next_group && s.own_group && make_room(&s);
    int first = 0;
    if (has_room) {
        link_groups(&s, layer_count, group_count);
        s.states[s.state_count++] = (state){.previous = NONE, .group = NONE};
    }
    for (int layer = layer_count - 1; has_room && layer >= 0; layer--) {
        const int end = s.state_count;
        decide_layer(&s, layer, first);
        first = end;
        has_room = make_room(&s);
    }

    /* No layer lies before the first, so at most one state is left. */
    *chosen_count = 0;
    if (has_room && first < s.state_count)
        for (int i = first; i != NONE; i = s.states[i].previous)
            if (s.states[i].group != NONE)
                chosen[(*chosen_count)++] = s.states[i].group;
    free(s.states);
    free(s.own_group);
    free(s.next_group);
    return has_room ? CVD_OK : cvd_fail(err, CVD_ENOMEM, "choose steps: out of host memory");
}
