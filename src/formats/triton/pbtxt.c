#include "formats/triton/pbtxt.h"

#include "base/text.h"
#include "formats/text_file.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_DEPTH = 32 };

typedef struct {
    const char *text, *at;
    cvd_error *err;
} parser;

static char peek(parser *p)
{
    while (isspace((unsigned char)*p->at) || *p->at == '#')
        p->at += *p->at == '#' ? strcspn(p->at, "\n") : 1;
    return *p->at;
}

static bool take(parser *p, char wanted)
{
    const bool found = peek(p) == wanted;
    p->at += found && wanted != '\0';
    return found;
}

static cvd_status expected(const parser *p, const char *what)
{
    const cvd_position at = cvd_text_position(p->text, (size_t)(p->at - p->text));
    return cvd_fail(p->err, CVD_EINVAL, "line %d, column %d: expected %s", at.line, at.column,
                    what);
}

/* A name, a number or an enum's value. */
static cvd_status read_word(parser *p, cvd_text *out, const char *what)
{
    peek(p);
    size_t length = 0;
    while (isalnum((unsigned char)p->at[length]) ||
           (p->at[length] && strchr("_.+-", p->at[length])))
        length++;
    cvd_text_append(out, p->at, length);
    p->at += length;
    return length > 0 ? CVD_OK : expected(p, what);
}

/* After the backslash. 0 if it is malformed, or stands for a NUL. */
static char read_escape(parser *p)
{
    static const char letters[] = "abfnrtv\\'\"?", meanings[] = "\a\b\f\n\r\t\v\\'\"?";
    const char *letter = *p->at ? strchr(letters, *p->at) : NULL;
    if (letter) {
        p->at++;
        return meanings[letter - letters];
    }
    const bool hex = *p->at == 'x';
    char digits[4] = "";
    p->at += hex;
    for (int i = 0;
         i < 3 - hex && (hex ? isxdigit((unsigned char)*p->at) : *p->at >= '0' && *p->at < '8');
         i++)
        digits[i] = *p->at++;
    return (char)strtol(digits, NULL, hex ? 16 : 8);
}

/* Neighbouring strings are joined. */
static cvd_status read_strings(parser *p, cvd_text *out)
{
    cvd_text_append(out, "", 0);
    for (char quote; (quote = peek(p)) == '"' || quote == '\''; p->at++) {
        for (p->at++; *p->at != quote;) {
            if (*p->at == '\0' || *p->at == '\n')
                return expected(p, "a closing quote");
            char byte = *p->at++;
            if (byte == '\\' && !(byte = read_escape(p)))
                return expected(p, "an escape such as \\n, \\x41 or \\101");
            cvd_text_append(out, &byte, 1);
        }
    }
    return CVD_OK;
}

static cvd_status read_fields(parser *p, cJSON *message, char closer, int depth);

/* NOLINTBEGIN(misc-no-recursion): MOST_DEPTH bounds it */
static cvd_status read_value(parser *p, cJSON *message, const char *name, int depth)
{
    const char first = peek(p);
    if (first == '{' || first == '<') {
        if (depth == MOST_DEPTH)
            return expected(p, "no more than 32 levels");
        p->at++;
        cJSON *inner = cJSON_AddObjectToObject(message, name);
        if (!inner)
            return cvd_fail(p->err, CVD_ENOMEM, "out of host memory");
        return read_fields(p, inner, first == '{' ? '}' : '>', depth + 1);
    }
    cvd_text value = {0};
    cvd_status status =
        first == '"' || first == '\'' ? read_strings(p, &value) : read_word(p, &value, "a value");
    if (status == CVD_OK && (value.failed || !cJSON_AddStringToObject(message, name, value.data)))
        status = cvd_fail(p->err, CVD_ENOMEM, "out of host memory");
    cvd_text_free(&value);
    return status;
}

static cvd_status read_values(parser *p, cJSON *message, const char *name, int depth)
{
    if (!take(p, ':') && peek(p) != '{' && peek(p) != '<' && peek(p) != '[')
        return expected(p, "\":\" or \"{\"");
    if (!take(p, '['))
        return read_value(p, message, name, depth);
    while (!take(p, ']')) {
        CVD_TRY(read_value(p, message, name, depth));
        if (!take(p, ',') && peek(p) != ']')
            return expected(p, "\",\" or \"]\"");
    }
    return CVD_OK;
}

static cvd_status read_fields(parser *p, cJSON *message, char closer, int depth)
{
    cvd_status status = CVD_OK;
    while (status == CVD_OK && !take(p, closer)) {
        cvd_text name = {0};
        status =
            read_word(p, &name, closer ? "a field's name or a closing brace" : "a field's name");
        if (status == CVD_OK)
            status = read_values(p, message, name.data, depth);
        cvd_text_free(&name);
        if (!take(p, ','))
            take(p, ';');
    }
    return status;
}
/* NOLINTEND(misc-no-recursion) */

cvd_status cvd_pbtxt_parse(cJSON **out, const char *text, cvd_error *err)
{
    cJSON *root = cJSON_CreateObject();
    if (!root)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory");
    const cvd_status status = read_fields(&(parser){text, text, err}, root, '\0', 0);
    if (status == CVD_OK)
        *out = root;
    else
        cJSON_Delete(root);
    return status;
}
