#include "formats/input_shape.h"

#include "base/text.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool parse_sizes(const char *text, cvd_shape *sizes)
{
    *sizes = (cvd_shape){0};
    while (sizes->rank < CVD_MAX_RANK - 1 && isdigit((unsigned char)*text)) {
        char *end;
        sizes->dims[sizes->rank++] = strtoll(text, &end, 10); /* a huge size is refused later */
        if (*end != 'x' && *end != 'X' && *end != ',')
            return *end == '\0';
        text = end + 1;
    }
    return false;
}

cvd_status cvd_input_shape_parse(const char *text, const char *const *input_names, int input_count,
                                 int *input, cvd_shape *sizes, cvd_error *err)
{
    const char *equals = strrchr(text, '=');
    if (!parse_sizes(equals ? equals + 1 : text, sizes))
        return cvd_fail(err, CVD_EINVAL, "write it like %s=3x224x224", input_names[0]);
    *input = 0;
    if (!equals && input_count > 1)
        return cvd_fail(err, CVD_EINVAL, "the model has %d inputs, so name one: %s=%.64s",
                        input_count, input_names[0], text);
    if (!equals)
        return CVD_OK;

    char name[512];
    snprintf(name, sizeof name, "%.*s", (int)(equals - text), text);
    for (; *input < input_count; ++*input)
        if (strcmp(name, input_names[*input]) == 0)
            return CVD_OK;
    return cvd_fail(err, CVD_EINVAL, "no input is named \"%s\"; did you mean \"%s\"?", name,
                    cvd_nearest_word(name, input_names, (size_t)input_count));
}

/* Only a model with one input may leave the name out, so such a text matches every other. */
static bool name_same_input(const char *a, const char *b)
{
    const char *a_end = strrchr(a, '='), *b_end = strrchr(b, '=');
    return !a_end || !b_end || (a_end - a == b_end - b && memcmp(a, b, (size_t)(a_end - a)) == 0);
}

static size_t count_for_input(const char *const *texts, size_t count, const char *text)
{
    size_t found = 0;
    for (size_t i = 0; i < count; i++)
        found += name_same_input(texts[i], text);
    return found;
}

cvd_status cvd_input_shape_count_sets(const char *const *texts, size_t count, size_t *sets,
                                      cvd_error *err)
{
    *sets = 1;
    for (size_t i = 0; i < count; i++) {
        const size_t given = count_for_input(texts, count, texts[i]);
        if (given > 1 && *sets > 1 && given != *sets) {
            cvd_error_set(err, CVD_EINVAL,
                          "--input-shape %s is one of %zu for its input, but another input has "
                          "%zu; name each input once, or as often as the others",
                          texts[i], given, *sets);
            return cvd_blame(err, CVD_CAUSE_INPUT_SHAPE);
        }
        if (given > 1)
            *sets = given;
    }
    return CVD_OK;
}

size_t cvd_input_shape_pick_set(const char *const *texts, size_t count, size_t set,
                                const char **out)
{
    size_t picked = 0;
    for (size_t i = 0; i < count; i++)
        if (count_for_input(texts, count, texts[i]) == 1 ||
            count_for_input(texts, i, texts[i]) == set)
            out[picked++] = texts[i];
    return picked;
}
