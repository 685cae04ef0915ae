#include "cli/options/suggest.h"

#include "base/arith.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

/* What Triton and other servers call our options. NULL stands for the list of models. */
static const struct {
    const char *theirs, *ours;
} synonyms[] = {
    {"port", "listen"},
    {"host", "listen"},
    {"bind", "listen"},
    {"address", "listen"},
    {"http-port", "listen"},
    {"http-address", "listen"},
    {"rest-port", "listen"},
    {"grpc-port", "grpc-listen"},
    {"grpc-address", "grpc-listen"},
    {"allow-grpc", "grpc-listen"},
    {"metrics-port", "metrics-listen"},
    {"metrics-address", "metrics-listen"},
    {"http-thread-count", "io-threads"},
    {"model-control-mode", "allow-model-control"},
    {"allow-client-shm", "allow-shared-memory"},
    {"exit-on-error", "skip-broken-models"},
    {"exit-timeout-secs", "drain-timeout"},
    {"max-batch-size", "max-batch"},
    {"batch-size", "batches"},
    {"batch-size", "max-batch"},
    {"gpu", "device"},
    {"gpus", "device"},
    {"model", NULL},
    {"models", NULL},
    {"model-path", NULL},
    {"model-repository", NULL},
    {"model-store", NULL},
};

static bool suits(const cvd_option *option, cvd_option_place place)
{
    return (option->commands & place.commands) && (option->per_model || !place.per_model);
}

/* The word as the table of options would spell it. */
static cvd_option_word plain_name(const char *typo, cvd_spelling spelling)
{
    cvd_option_word word;
    typo += spelling == CVD_SPELL_VARIABLE ? strlen("CONVD_") : strspn(typo, "-");
    snprintf(word.text, sizeof word.text, "%s", typo);
    for (char *at = word.text; *at; at++)
        *at = (char)(*at == '_' ? '-' : tolower((unsigned char)*at));
    return word;
}

/* NULL if the place takes none of that name. */
static const cvd_option *option_named(const char *name, cvd_option_place place)
{
    for (size_t i = 0; name && i < cvd_option_count; i++)
        if (strcmp(cvd_options[i].name, name) == 0 && suits(&cvd_options[i], place))
            return &cvd_options[i];
    return NULL;
}

/* The option that the word is a misspelling of, or else the only one that starts with it. */
static const char *near_name(const char *word, cvd_option_place place)
{
    const char *nearest = NULL, *completed = NULL;
    size_t completions = 0;
    for (const cvd_option *option = cvd_options; option < cvd_options + cvd_option_count;
         option++) {
        if (!suits(option, place))
            continue;
        const char *const rivals[] = {nearest ? nearest : option->name, option->name};
        nearest = cvd_nearest_word(word, rivals, CVD_COUNT(rivals));
        if (strlen(word) >= 3 && strncmp(option->name, word, strlen(word)) == 0) {
            completed = option->name;
            completions++;
        }
    }
    if (nearest && cvd_near_word(word, &nearest, 1))
        return nearest;
    return completions == 1 ? completed : NULL;
}

/* A synonym's value is written in another way, so its form is shown too. */
static cvd_suggestion offer(const cvd_option *option, cvd_spelling spelling, bool is_synonym)
{
    cvd_suggestion out;
    const char *quote = spelling == CVD_SPELL_KEY ? "\"" : "";
    const bool shows_value = is_synonym && option->value;
    snprintf(out.text, sizeof out.text, "; did you mean %s%s%s?%s%s%s", quote,
             cvd_option_spell(option, spelling).text, quote, shows_value ? " It takes " : "",
             shows_value ? option->value : "", shows_value ? "." : "");
    return out;
}

static cvd_suggestion offer_models(cvd_option_place place)
{
    if (place.spelling != CVD_SPELL_KEY)
        return (cvd_suggestion){"; give a model, or a repository's folder, as an argument"};
    return place.per_model ? (cvd_suggestion){"; did you mean \"path\"?"}
                           : (cvd_suggestion){"; did you mean \"models\"?"};
}

cvd_suggestion cvd_suggest_option(const char *typo, cvd_option_place place)
{
    const cvd_option_word word = plain_name(typo, place.spelling);
    for (size_t i = 0; i < CVD_COUNT(synonyms); i++) {
        if (strcmp(word.text, synonyms[i].theirs) != 0)
            continue;
        if (!synonyms[i].ours)
            return offer_models(place);
        const cvd_option *option = option_named(synonyms[i].ours, place);
        if (option)
            return offer(option, place.spelling, true);
    }
    const cvd_option *option = option_named(near_name(word.text, place), place);
    return option ? offer(option, place.spelling, false) : (cvd_suggestion){""};
}
