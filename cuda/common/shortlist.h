/* shortlist.h: the few configurations with the lowest estimates, best first. */
#pragma once

#include "backend/algorithm.h"

typedef struct {
    cvd_config *configs; /* the caller's, with room for capacity */
    size_t count, capacity;
} cvd_shortlist;

static inline void cvd_shortlist_offer(cvd_shortlist *list, const cvd_config *config)
{
    size_t place = list->count;
    if (list->count < list->capacity)
        list->count++;
    for (; place > 0 && config->estimate_s < list->configs[place - 1].estimate_s; place--)
        if (place < list->capacity)
            list->configs[place] = list->configs[place - 1];
    if (place < list->capacity)
        list->configs[place] = *config;
}
