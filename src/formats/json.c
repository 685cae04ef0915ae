#include "formats/json.h"

#include "base/text.h"
#include "base/utf8.h"
#include "formats/text_file.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#define WHITE_SPACE " \t\r\n"

/* How many bytes of text to quote: up to a line's end, and never part of a character. */
static int excerpt_bytes(const char *text)
{
    enum { EXCERPT_BYTES = 48 };
    const size_t line_bytes = strcspn(text, "\n");
    return (int)cvd_utf8_prefix(text, line_bytes < EXCERPT_BYTES ? line_bytes : EXCERPT_BYTES);
}

static cvd_status fail_at(const char *text, const char *at, cvd_error *err)
{
    const cvd_position position = cvd_text_position(text, (size_t)(at - text));
    if (at[strspn(at, WHITE_SPACE)] == '\0')
        return cvd_fail(err, CVD_EINVAL, "line %d, column %d: the JSON ends too soon",
                        position.line, position.column);
    return cvd_fail(err, CVD_EINVAL, "line %d, column %d: invalid JSON at `%.*s`", position.line,
                    position.column, excerpt_bytes(at), at);
}

/* Where a key should start but does not, cJSON points one byte too far. */
static const char *corrected_position(const char *text, const char *reported)
{
    const char *last_token = NULL;
    char open[CJSON_NESTING_LIMIT + 1];
    size_t depth = 0;
    bool in_string = false;
    for (const char *at = text; at + 1 < reported; at++) {
        if (in_string && *at == '\\')
            at++;
        else if (*at == '"')
            in_string = !in_string;
        else if (!in_string && (*at == '{' || *at == '[') && depth < sizeof open)
            open[depth++] = *at;
        else if (!in_string && (*at == '}' || *at == ']') && depth > 0)
            depth--;
        if (!isspace((unsigned char)*at))
            last_token = at;
    }
    const bool key_due = !in_string && depth > 0 && open[depth - 1] == '{' && last_token &&
                         (*last_token == ',' || *last_token == '{');
    return key_due ? reported - 1 : reported;
}

/* cJSON would silently end a string at \u0000 or at a malformed \u escape. */
static const char *find_nul_escape(const char *text)
{
    for (const char *at = strchr(text, '\\'); at && at[1]; at = strchr(at + 2, '\\'))
        if (at[1] == 'u' &&
            (strspn(at + 2, "0123456789abcdefABCDEF") < 4 || strncmp(at + 2, "0000", 4) == 0))
            return at;
    return NULL;
}

cvd_status cvd_json_parse(cJSON **out, const char *text, cvd_error *err)
{
    const char *end = text;
    cJSON *root = cJSON_ParseWithOpts(text, &end, true);
    const char *fault = root ? find_nul_escape(text) : corrected_position(text, end);
    if (fault) {
        cJSON_Delete(root);
        return fail_at(text, fault, err);
    }
    *out = root;
    return CVD_OK;
}

const cJSON *cvd_json_find(const cJSON *object, const char *key)
{
    return cJSON_IsObject(object) ? cJSON_GetObjectItemCaseSensitive(object, key) : NULL;
}

cvd_status cvd_json_check_keys(const cJSON *object, const char *const *keys, cvd_error *err)
{
    if (!cJSON_IsObject(object))
        return cvd_json_mismatch(object, "a JSON object", err);
    for (const cJSON *member = object->child; member; member = member->next) {
        size_t index = 0;
        while (keys[index] && strcmp(keys[index], member->string) != 0)
            index++;
        if (!keys[index])
            return cvd_fail(err, CVD_EINVAL, "unknown key \"%.*s\"; did you mean \"%s\"?",
                            excerpt_bytes(member->string), member->string,
                            cvd_nearest_word(member->string, keys, index));
        if (cvd_json_find(object, member->string) != member)
            return cvd_fail(err, CVD_EINVAL, "key \"%s\" is given twice", member->string);
    }
    return CVD_OK;
}

cvd_status cvd_json_require(const cJSON *object, const char *key, cvd_error *err)
{
    if (!cvd_json_find(object, key))
        return cvd_fail(err, CVD_EINVAL, "key \"%s\" is missing", key);
    return CVD_OK;
}

void cvd_json_describe_mismatch(const cJSON *value, const char *expected, cvd_error *err)
{
    /* cJSON reads 1e999 as infinity, and would print that as null. */
    const bool infinite = cJSON_IsNumber(value) && isinf(value->valuedouble);
    char *printed = infinite ? NULL : cJSON_PrintUnformatted(value);
    const char *shown = printed ? printed : "a value this large";
    const int shown_bytes = excerpt_bytes(shown);
    const char *rest = shown[shown_bytes] ? "..." : "";
    if (value->string)
        cvd_error_set(err, CVD_EINVAL, "\"%.*s\" must be %s, not %.*s%s",
                      excerpt_bytes(value->string), value->string, expected, shown_bytes, shown,
                      rest);
    else
        cvd_error_set(err, CVD_EINVAL, "expected %s, not %.*s%s", expected, shown_bytes, shown,
                      rest);
    cJSON_free(printed);
}

bool cvd_json_to_integer(const cJSON *value, int64_t least, int64_t most, int64_t *out)
{
    if (!cJSON_IsNumber(value) || fabs(value->valuedouble) >= 0x1p53)
        return false;
    const int64_t whole = (int64_t)value->valuedouble;
    if ((double)whole != value->valuedouble || whole < least || whole > most)
        return false;
    *out = whole;
    return true;
}

int cvd_json_to_integers(const cJSON *list, int64_t least, int64_t most, int64_t *out, int capacity)
{
    if (!cJSON_IsArray(list))
        return -1;
    int count = 0;
    for (const cJSON *item = list->child; item; item = item->next)
        if (count == capacity || !cvd_json_to_integer(item, least, most, &out[count++]))
            return -1;
    return count;
}

cvd_status cvd_json_get_int(const cJSON *object, const char *key, int least, int most, int *out,
                            cvd_error *err)
{
    const cJSON *value = cvd_json_find(object, key);
    int64_t whole;
    if (!value)
        return CVD_OK;
    if (!cvd_json_to_integer(value, least, most, &whole)) {
        char expected[64];
        snprintf(expected, sizeof expected, "a whole number from %d to %d", least, most);
        return cvd_json_mismatch(value, expected, err);
    }
    *out = (int)whole;
    return CVD_OK;
}

cvd_status cvd_json_get_number(const cJSON *object, const char *key, double *out, cvd_error *err)
{
    const cJSON *value = cvd_json_find(object, key);
    if (!value)
        return CVD_OK;
    if (!cJSON_IsNumber(value) || !isfinite(value->valuedouble))
        return cvd_json_mismatch(value, "a number", err);
    *out = value->valuedouble;
    return CVD_OK;
}

cvd_status cvd_json_get_bool(const cJSON *object, const char *key, bool *out, cvd_error *err)
{
    const cJSON *value = cvd_json_find(object, key);
    if (!value)
        return CVD_OK;
    if (!cJSON_IsBool(value))
        return cvd_json_mismatch(value, "true or false", err);
    *out = cJSON_IsTrue(value);
    return CVD_OK;
}

cvd_status cvd_json_get_string(const cJSON *object, const char *key, const char **out,
                               cvd_error *err)
{
    const cJSON *value = cvd_json_find(object, key);
    if (!value)
        return CVD_OK;
    if (!cJSON_IsString(value) || value->valuestring[0] == '\0')
        return cvd_json_mismatch(value, "a string that is not empty", err);
    *out = value->valuestring;
    return CVD_OK;
}
