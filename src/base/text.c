#include "base/text.h"

#include "base/arith.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Makes room for count more bytes and a NUL. */
static bool reserve(cvd_text *text, size_t count)
{
    if (text->failed)
        return false;
    const size_t needed = text->length + count + 1;
    if (text->data && needed <= text->capacity)
        return true;
    const size_t capacity = needed > 2 * text->capacity ? needed + 64 : 2 * text->capacity;
    char *data = realloc(text->data, capacity);
    if (!data) {
        text->failed = true;
        return false;
    }
    text->data = data;
    text->capacity = capacity;
    return true;
}

void cvd_text_append(cvd_text *text, const void *bytes, size_t count)
{
    if (!reserve(text, count))
        return;
    if (count > 0)
        memcpy(text->data + text->length, bytes, count);
    text->length += count;
    text->data[text->length] = '\0';
}

void cvd_text_printf(cvd_text *text, const char *format, ...)
{
    /* The second pass is needed only when the first found too little room. */
    size_t count = 0;
    while (reserve(text, count)) {
        const size_t room = text->capacity - text->length;
        va_list args;
        va_start(args, format);
        const int written = vsnprintf(text->data + text->length, room, format, args);
        va_end(args);
        text->failed = written < 0;
        count = (size_t)written;
        if (count < room) {
            text->length += count;
            return;
        }
        text->data[text->length] = '\0';
    }
}

void cvd_text_free(cvd_text *text)
{
    free(text->data);
    *text = (cvd_text){0};
}

/* Compares the first COMPARED_BYTES of each. An edit adds, drops or changes a byte, or exchanges
 * two neighbours. */
static int64_t edit_distance(const char *a, const char *b)
{
    enum { COMPARED_BYTES = 64 };
    const size_t a_length = strnlen(a, COMPARED_BYTES), b_length = strnlen(b, COMPARED_BYTES);
    int64_t rows[3][COMPARED_BYTES + 1] = {{0}};
    for (size_t i = 0; i <= a_length; i++) {
        int64_t *row = rows[i % 3];
        const int64_t *above = rows[(i + 2) % 3], *two_above = rows[(i + 1) % 3];
        for (size_t j = 0; j <= b_length; j++) {
            if (i == 0 || j == 0) {
                row[j] = (int64_t)(i + j);
                continue;
            }
            row[j] =
                cvd_min(above[j - 1] + (a[i - 1] != b[j - 1]), cvd_min(above[j], row[j - 1]) + 1);
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                row[j] = cvd_min(row[j], two_above[j - 2] + 1);
        }
    }
    return rows[a_length % 3][b_length];
}

const char *cvd_nearest_word(const char *typo, const char *const *words, size_t count)
{
    const char *nearest = words[0];
    for (size_t i = 1; i < count; i++)
        if (edit_distance(typo, words[i]) < edit_distance(typo, nearest))
            nearest = words[i];
    return nearest;
}

const char *cvd_near_word(const char *typo, const char *const *words, size_t count)
{
    if (count == 0)
        return NULL;
    const char *nearest = cvd_nearest_word(typo, words, count);
    const int64_t allowed = cvd_max(1, (int64_t)strlen(nearest) / 4);
    return edit_distance(typo, nearest) <= allowed ? nearest : NULL;
}
