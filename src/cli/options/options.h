/* options.h: the one table of options. Each row is a flag, a variable and a configuration key.
 * A new option is a row in options.c and a field in settings.h. */
#pragma once

#include "cli/options/settings.h"

typedef enum {
    CVD_FORM_SINGLE,
    CVD_FORM_SWITCH,  /* a flag without a value */
    CVD_FORM_JOINED,  /* one text with commas, or a JSON list of its parts */
    CVD_FORM_REPEATED /* the field is a cvd_text_list */
} cvd_option_form;

typedef struct cvd_option cvd_option;

struct cvd_option {
    const char *name;  /* "max-batch" */
    const char *value; /* stands for the value in help: "N" */
    const char *help;
    const char *initial; /* NULL: the field starts zeroed */
    /* Checks the text and sets the field, which may then point into the text. */
    cvd_status (*parse)(void *field, const char *text, const cvd_option *option, cvd_error *err);
    size_t offset; /* of the field: in cvd_model_settings if per_model, else in cvd_settings */
    const char *choices; /* the words that it takes, such as "text json"; optional */
    const char *needs;   /* a flag, with a text value, that must also be given; optional */
    cvd_option_form form;
    unsigned commands; /* a bit (1 << command) for each that takes it */
    int most;          /* for counts, which start at 1 */
    bool per_model;
    bool is_path; /* relative to the configuration file if it is given there */
};

extern const cvd_option cvd_options[];
extern const size_t cvd_option_count;

typedef enum {
    CVD_SPELL_FLAG,     /* --max-batch */
    CVD_SPELL_VARIABLE, /* CONVD_MAX_BATCH */
    CVD_SPELL_KEY       /* max_batch */
} cvd_spelling;

typedef struct {
    char text[40];
} cvd_option_word;

cvd_option_word cvd_option_spell(const cvd_option *option, cvd_spelling spelling);

/* NULL if there is none. */
const cvd_option *cvd_option_find(const char *word, cvd_spelling spelling);

/* Where options are stored. */
typedef struct {
    cvd_settings *settings;    /* NULL to skip the options that are not per model */
    cvd_model_settings *model; /* takes those that are */
} cvd_option_target;

/* A repeated option appends to its list. The text must outlive the settings. */
cvd_status cvd_option_set(const cvd_option_target *target, const cvd_option *option,
                          const char *text, cvd_error *err);

/* Empties a repeated option's list, so that a stronger source replaces a weaker one's values. */
void cvd_option_clear(const cvd_option_target *target, const cvd_option *option);
