/* suggest.h: what to offer for a flag, variable or key that is not one of the options. */
#pragma once

#include "cli/options/options.h"

typedef struct {
    cvd_spelling spelling;
    unsigned commands; /* only an option that one of these takes is offered */
    bool per_model;    /* and, if this is set, only a model's */
} cvd_option_place;

typedef struct {
    char text[128];
} cvd_suggestion;

/* The end of a message, such as "; did you mean --workers?". It is empty if nothing is near. */
cvd_suggestion cvd_suggest_option(const char *typo, cvd_option_place place);
