/* config.h: an algorithm's configurations, and the lists in which it gathers them. */
#pragma once

#include <stddef.h>

enum { CVD_MAX_CONFIGS = 128 };

typedef struct {
    char text[80]; /* unique within the algorithm, and stored: "tile=128x64 stages=4", or "plain" */
    int numbers[8]; /* the same choice for the algorithm's own use; never stored */
    size_t workspace_bytes;
    double estimate_s; /* the cost model's guess, comparable between a backend's algorithms */
} cvd_config;

/* Appends to the text, which must fit. */
__attribute__((format(printf, 2, 3))) void cvd_config_print(cvd_config *config, const char *format,
                                                            ...);

/* It holds no two configurations with the same text. */
typedef struct {
    cvd_config *configs; /* the caller's, with room for capacity */
    size_t count, capacity;
} cvd_config_list;

/* Keeps the first that come, in that order. */
void cvd_config_append(cvd_config_list *list, const cvd_config *config);

/* Keeps those with the lowest estimates, best first. */
void cvd_config_rank(cvd_config_list *list, const cvd_config *config);
void cvd_config_rank_all(cvd_config_list *list, const cvd_config_list *others);
