#include "cli/options/parsers.h"

#include "base/arith.h"

#include <assert.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define DIGITS "0123456789"

bool cvd_read_int(const char *text, size_t length, int least, int most, int *out)
{
    int64_t value = 0;
    for (size_t i = 0; i < length; i++) {
        if (text[i] < '0' || text[i] > '9')
            return false;
        value = value * 10 + (text[i] - '0');
        if (value > most)
            return false;
    }
    if (length == 0 || value < least)
        return false;
    *out = (int)value;
    return true;
}

/* The index of text among the words, in any case; -1 if it is none of them. */
static int find_word(const char *text, const char *const *words, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (strcasecmp(text, words[i]) == 0)
            return (int)i;
    return -1;
}

cvd_status cvd_parse_text(void *field, const char *text, const cvd_option *option, cvd_error *err)
{
    if (!*text)
        return cvd_fail(err, CVD_EINVAL, "the value is empty; expected %s", option->value);
    *(const char **)field = text;
    return CVD_OK;
}

cvd_status cvd_parse_item(void *field, const char *text, const cvd_option *option, cvd_error *err)
{
    cvd_text_list *list = field;
    if (list->count == CVD_MAX_LIST)
        return cvd_fail(err, CVD_EINVAL, "it may be given %d times at most", CVD_MAX_LIST);
    return cvd_parse_text(&list->items[list->count++], text, option, err);
}

cvd_status cvd_parse_preprocessing(void *field, const char *text, const cvd_option *option,
                                   cvd_error *err)
{
    cvd_model_settings alone = {0};
    *(const char **)((char *)&alone + option->offset) = text;
    CVD_TRY(cvd_preprocessing_check(&alone.preprocessing, err));
    return cvd_parse_text(field, text, option, err);
}

cvd_status cvd_parse_address(void *field, const char *text, const cvd_option *option,
                             cvd_error *err)
{
    const char *colon = strrchr(text, ':');
    int port;
    if (!colon || !cvd_read_int(colon + 1, strlen(colon + 1), 0, UINT16_MAX, &port))
        return cvd_fail(err, CVD_EINVAL, "\"%s\" is not HOST:PORT with a port from 0 to %d", text,
                        UINT16_MAX);
    return cvd_parse_text(field, text, option, err);
}

cvd_status cvd_parse_days(void *field, const char *text, const cvd_option *option, cvd_error *err)
{
    (void)option;
    if (!cvd_read_int(text, strlen(text), 0, INT16_MAX, field))
        return cvd_fail(err, CVD_EINVAL, "\"%s\" is not a number of days from 0 to %d", text,
                        INT16_MAX);
    return CVD_OK;
}

cvd_status cvd_parse_top(void *field, const char *text, const cvd_option *option, cvd_error *err)
{
    (void)option;
    if (!cvd_read_int(text, strlen(text), 0, INT32_MAX, field))
        return cvd_fail(err, CVD_EINVAL, "\"%s\" is not a number of classes, or 0", text);
    return CVD_OK;
}

cvd_status cvd_parse_switch(void *field, const char *text, const cvd_option *option, cvd_error *err)
{
    (void)option;
    static const char *const off_and_on[] = {"false", "true", "0", "1", "no", "yes", "off", "on"};
    const int index = find_word(text, off_and_on, CVD_COUNT(off_and_on));
    if (index < 0)
        return cvd_fail(err, CVD_EINVAL, "\"%s\" is not true or false", text);
    *(bool *)field = index % 2;
    return CVD_OK;
}

cvd_status cvd_parse_count(void *field, const char *text, const cvd_option *option, cvd_error *err)
{
    if (!cvd_read_int(text, strlen(text), 1, option->most, field))
        return cvd_fail(err, CVD_EINVAL, "\"%s\" is not a whole number from 1 to %d", text,
                        option->most);
    return CVD_OK;
}

cvd_status cvd_parse_positive(void *field, const char *text, const cvd_option *option,
                              cvd_error *err)
{
    (void)option;
    char *end;
    const double value = strtod(text, &end);
    if (*end || !(value > 0 && isfinite(value)))
        return cvd_fail(err, CVD_EINVAL, "\"%s\" is not a number above 0, such as 0.1", text);
    *(double *)field = value;
    return CVD_OK;
}

cvd_status cvd_parse_choice(void *field, const char *text, const cvd_option *option, cvd_error *err)
{
    char offered[256] = "";
    const char *word = option->choices;
    for (int index = 0; *word; index++) {
        const size_t length = strcspn(word, " "), used = strlen(offered);
        if (strlen(text) == length && strncasecmp(text, word, length) == 0) {
            *(int *)field = index;
            return CVD_OK;
        }
        const char *separator = word[length] ? ", " : " or ";
        snprintf(offered + used, sizeof offered - used, "%s%.*s", index ? separator : "",
                 (int)length, word);
        word += length + (word[length] == ' ');
    }
    return cvd_fail(err, CVD_EINVAL, "\"%s\" is not %s", text, offered);
}

cvd_status cvd_parse_batches(void *field, const char *text, const cvd_option *option,
                             cvd_error *err)
{
    cvd_batch_list list = {0};
    const char *at = text;
    do {
        at += strspn(at, " ");
        const size_t length = strcspn(at, ",");
        int batch;
        if (!cvd_read_int(at, length, 1, option->most, &batch))
            return cvd_fail(err, CVD_EINVAL, "\"%s\" is not a list like 1,8,64 of sizes up to %d",
                            text, option->most);
        for (int i = 0; i < list.count; i++)
            if (list.items[i] == batch)
                return cvd_fail(err, CVD_EINVAL, "\"%s\" has %d twice", text, batch);
        if (list.count == CVD_MAX_LIST)
            return cvd_fail(err, CVD_EINVAL, "it takes %d sizes at most", CVD_MAX_LIST);
        list.items[list.count++] = batch;
        at += length;
    } while (*at++ == ',');
    *(cvd_batch_list *)field = list;
    return CVD_OK;
}

typedef struct {
    const char *name;
    double factor;
} unit;

/* A decimal number and then one of the units. Negative if the text is not that. */
static double read_quantity(const char *text, const unit *units, size_t count)
{
    size_t length = strspn(text, DIGITS);
    if (length > 0 && text[length] == '.')
        length += 1 + strspn(text + length + 1, DIGITS);
    const char *name = text + length + strspn(text + length, " ");
    for (size_t i = 0; length > 0 && i < count; i++)
        if (strcasecmp(name, units[i].name) == 0)
            return strtod(text, NULL) * units[i].factor;
    return -1;
}

cvd_status cvd_parse_size(void *field, const char *text, const cvd_option *option, cvd_error *err)
{
    (void)option;
    static const unit units[] = {{"", 1},         {"B", 1},    {"KiB", 0x1p10}, {"MiB", 0x1p20},
                                 {"GiB", 0x1p30}, {"kB", 1e3}, {"MB", 1e6},     {"GB", 1e9}};
    const double bytes = read_quantity(text, units, CVD_COUNT(units));
    if (bytes < 0 || bytes > 0x1p40)
        return cvd_fail(
            err, CVD_EINVAL,
            "\"%s\" is not a size like 512MiB, in B, KiB, MiB, GiB, kB, MB or GB and up to "
            "1024GiB",
            text);
    *(size_t *)field = (size_t)bytes;
    return CVD_OK;
}

cvd_status cvd_parse_duration(void *field, const char *text, const cvd_option *option,
                              cvd_error *err)
{
    (void)option;
    static const unit units[] = {{"us", 1e3}, {"ms", 1e6}, {"s", 1e9}, {"m", 60e9}, {"h", 3600e9}};
    const double ns = strcmp(text, "0") == 0 ? 0 : read_quantity(text, units, CVD_COUNT(units));
    if (ns < 0 || ns > 24 * 3600e9)
        return cvd_fail(err, CVD_EINVAL,
                        "\"%s\" is not 0 or a time like 250us, in us, ms, s, m or h and up to 24h",
                        text);
    *(int64_t *)field = (int64_t)ns;
    return CVD_OK;
}

cvd_status cvd_parse_datatype(void *field, const char *text, const cvd_option *option,
                              cvd_error *err)
{
    static const cvd_type types[] = {CVD_TYPE_FLOAT, CVD_TYPE_FLOAT16, CVD_TYPE_UINT8};
    int index;
    CVD_TRY(cvd_parse_choice(&index, text, option, err));
    assert(index < (int)CVD_COUNT(types));
    *(cvd_type *)field = types[index];
    return CVD_OK;
}

/* Reads "0,1" or "0,cuda:1". Returns how many there are, or 0 if the list is malformed. */
static int read_ordinals(const char *at, int out[CVD_MAX_DEVICES])
{
    int count = 0;
    do {
        if (count > 0 && strncasecmp(at, "cuda:", strlen("cuda:")) == 0)
            at += strlen("cuda:");
        const size_t length = strcspn(at, ",");
        if (count == CVD_MAX_DEVICES || !cvd_read_int(at, length, 0, INT16_MAX, &out[count]))
            return 0;
        for (int i = 0; i < count; i++)
            if (out[i] == out[count])
                return 0;
        count++;
        at += length;
    } while (*at++ == ',');
    return count;
}

cvd_status cvd_parse_device(void *field, const char *text, const cvd_option *option, cvd_error *err)
{
    (void)option;
    static const char *const kinds[] = {
        [CVD_DEVICE_AUTO] = "auto", [CVD_DEVICE_CPU] = "cpu", [CVD_DEVICE_CUDA] = "cuda"};
    static const char numbered[] = "cuda:";
    cvd_device_spec *spec = field;

    const int kind = find_word(text, kinds, CVD_COUNT(kinds));
    if (kind >= 0) {
        *spec = (cvd_device_spec){.kind = (cvd_device_kind)kind};
        return CVD_OK;
    }
    int ordinals[CVD_MAX_DEVICES];
    const int count = strncasecmp(text, numbered, strlen(numbered)) == 0
                          ? read_ordinals(text + strlen(numbered), ordinals)
                          : 0;
    if (count == 0)
        return cvd_fail(err, CVD_EINVAL,
                        "\"%s\" is not auto, cpu, cuda or cuda:N, with up to %d different N", text,
                        CVD_MAX_DEVICES);
    *spec = (cvd_device_spec){
        .kind = CVD_DEVICE_CUDA, .ordinal = ordinals[0], .other_count = count - 1};
    memcpy(spec->others, ordinals + 1, (size_t)(count - 1) * sizeof ordinals[0]);
    return CVD_OK;
}
