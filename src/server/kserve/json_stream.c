#include "server/kserve/json_stream.h"

#include "base/utf8.h"
#include "server/core/limits.h"
#include "server/kserve/base64.h"
#include "server/kserve/number.h"

#include <cJSON.h>
#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* What the grammar allows next. */
typedef enum { VALUE, FIRST_VALUE, KEY, FIRST_KEY, COLON, SEPARATOR, NOTHING } expectation;

/* The token that the last chunk ended in. A word is a number, true, false or null. */
typedef enum { NO_TOKEN, WORD, STRING, STRING_ESCAPE, DATA_STRING } token_kind;

/* {"inputs": [{"data": lies inside these three containers. */
enum { DATA_DEPTH = 3 };

typedef struct {
    cvd_shape nesting; /* a length is -1 until an array of that level has closed */
    int64_t first, count, string_count, first_fraction, first_truth;
    size_t integers_start;
    size_t strings_start, strings_end;
} data_span;

struct cvd_json_stream {
    cvd_text envelope;
    cvd_text numbers; /* floats */
    /* The int64_t values of each array, up to its first that is not whole. */
    cvd_text integers;
    bool keeps_integers;
    cvd_text spans; /* a data_span for each finished data array */
    int64_t max_numbers, number_count;
    cvd_base64_reader strings;

    expectation expected;
    char closers[CVD_MAX_JSON_DEPTH];
    int depth;
    bool after_inputs_key, after_data_key; /* the latest keys at depth 1 and at DATA_DEPTH */

    token_kind token;
    size_t string_start; /* in the envelope */
    char word[CVD_MAX_NUMBER_BYTES + 1];
    size_t word_length;

    bool in_data;
    data_span span;
    int64_t lengths[CVD_MAX_RANK]; /* so far, of the open arrays of the span */

    int64_t offset, line, line_start, mark_bytes;
};

cvd_status cvd_json_stream_create(cvd_json_stream **out, int64_t max_numbers, bool keeps_integers,
                                  cvd_error *err)
{
    cvd_json_stream *stream = calloc(1, sizeof *stream);
    if (!stream)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory");
    stream->max_numbers = max_numbers;
    stream->keeps_integers = keeps_integers;
    stream->line = 1;
    *out = stream;
    return CVD_OK;
}

void cvd_json_stream_destroy(cvd_json_stream *stream)
{
    if (!stream)
        return;
    cvd_text_free(&stream->envelope);
    cvd_text_free(&stream->numbers);
    cvd_text_free(&stream->integers);
    cvd_text_free(&stream->spans);
    cvd_text_free(&stream->strings.elements);
    free(stream);
}

static const char *expected_text(const cvd_json_stream *s)
{
    switch (s->expected) {
    case VALUE:
    case FIRST_VALUE:
        return s->depth == 0 ? "'{'" : s->in_data ? "a number" : "a value";
    case KEY:
    case FIRST_KEY:
        return "a key in double quotes";
    case COLON:
        return "':'";
    case SEPARATOR:
        return s->closers[s->depth - 1] == ']' ? "',' or ']'" : "',' or '}'";
    default:
        return "nothing more (binary tensors need the JSON's exact length in "
               "Inference-Header-Content-Length)";
    }
}

static cvd_status unexpected(const cvd_json_stream *s, char c, cvd_error *err)
{
    if (c > ' ' && c < 0x7f)
        return cvd_fail(err, CVD_EINVAL, "found '%c', expected %s", c, expected_text(s));
    return cvd_fail(err, CVD_EINVAL, "found byte 0x%02x, expected %s", (unsigned char)c,
                    expected_text(s));
}

static cvd_status keep(cvd_json_stream *s, const char *bytes, size_t count, cvd_error *err)
{
    if (s->envelope.length + count > CVD_MAX_ENVELOPE_BYTES)
        return cvd_fail(err, CVD_EINVAL, "the text outside `data` is over the limit of %d bytes",
                        CVD_MAX_ENVELOPE_BYTES);
    cvd_text_append(&s->envelope, bytes, count);
    return s->envelope.failed ? cvd_fail(err, CVD_ENOMEM, "out of host memory") : CVD_OK;
}

static bool expects_value(const cvd_json_stream *s)
{
    return s->expected == VALUE || s->expected == FIRST_VALUE;
}

static bool expects_key(const cvd_json_stream *s)
{
    return s->expected == KEY || s->expected == FIRST_KEY;
}

static cvd_status ragged(cvd_error *err)
{
    return cvd_fail(err, CVD_EINVAL,
                    "`data` is ragged, expected a flat array or equally long nested ones");
}

static cvd_status open_data(cvd_json_stream *s, cvd_error *err)
{
    const int level = s->depth - DATA_DEPTH;
    if (level == 0) {
        s->in_data = true;
        s->span = (data_span){.first = s->number_count,
                              .integers_start = s->integers.length,
                              .strings_start = s->strings.elements.length};
    } else {
        s->lengths[level - 1]++;
    }
    if (level == CVD_MAX_RANK)
        return cvd_fail(err, CVD_EINVAL, "`data` is nested over %d deep", CVD_MAX_RANK);
    if (level == s->span.nesting.rank) {
        if (s->span.count > 0)
            return ragged(err);
        s->span.nesting.dims[s->span.nesting.rank++] = -1;
    }
    s->lengths[level] = 0;
    return CVD_OK;
}

static cvd_status close_data(cvd_json_stream *s, cvd_error *err)
{
    const int level = s->depth - DATA_DEPTH;
    int64_t *length = &s->span.nesting.dims[level];
    if (*length >= 0 && *length != s->lengths[level])
        return ragged(err);
    *length = s->lengths[level];
    if (level > 0)
        return CVD_OK;
    cvd_text_printf(&s->envelope, "[%zu", s->spans.length / sizeof s->span);
    s->span.strings_end = s->strings.elements.length;
    cvd_text_append(&s->spans, &s->span, sizeof s->span);
    s->in_data = false;
    return keep(s, "]", 1, err);
}

static cvd_status count_element(cvd_json_stream *s, cvd_error *err)
{
    const int rank = s->depth - DATA_DEPTH;
    if (rank != s->span.nesting.rank)
        return ragged(err);
    s->lengths[rank - 1]++;
    s->span.count++;
    return CVD_OK;
}

static bool is_truth(const char *word)
{
    return *word > '9' && (strcmp(word, "true") == 0 || strcmp(word, "false") == 0);
}

/* The stream's word is the number's text. */
static cvd_status add_number(cvd_json_stream *s, float number, cvd_error *err)
{
    CVD_TRY(count_element(s, err));
    if (s->number_count++ >= s->max_numbers)
        return CVD_OK;
    cvd_text_append(&s->numbers, &number, sizeof number);
    const bool truth = is_truth(s->word);
    if (truth && s->span.first_truth == 0)
        s->span.first_truth = s->span.count;
    if (s->span.first_fraction > 0)
        return CVD_OK;
    int64_t integer = number == 1;
    if (!truth && !cvd_integer_parse(s->word, &integer))
        s->span.first_fraction = s->span.count;
    if (s->keeps_integers)
        cvd_text_append(&s->integers, &integer, sizeof integer);
    return CVD_OK;
}

static cvd_status open_container(cvd_json_stream *s, char opener, cvd_error *err)
{
    if (!expects_value(s) || (opener == '{' ? s->in_data : s->depth == 0))
        return unexpected(s, opener, err);
    if (s->depth == CVD_MAX_JSON_DEPTH)
        return cvd_fail(err, CVD_EINVAL, "nested over the limit of %d levels", CVD_MAX_JSON_DEPTH);
    const bool starts_data = opener == '[' && s->depth == DATA_DEPTH && s->after_inputs_key &&
                             s->after_data_key && memcmp(s->closers, "}]}", DATA_DEPTH) == 0;
    CVD_TRY(s->in_data || starts_data ? open_data(s, err) : keep(s, &opener, 1, err));
    s->closers[s->depth++] = opener == '[' ? ']' : '}';
    s->expected = opener == '[' ? FIRST_VALUE : FIRST_KEY;
    return CVD_OK;
}

static cvd_status close_container(cvd_json_stream *s, char closer, cvd_error *err)
{
    const bool empty = s->expected == FIRST_VALUE || s->expected == FIRST_KEY;
    if (!(empty || s->expected == SEPARATOR) || s->closers[s->depth - 1] != closer)
        return unexpected(s, closer, err);
    s->depth--;
    s->expected = s->depth == 0 ? NOTHING : SEPARATOR;
    return s->in_data ? close_data(s, err) : keep(s, &closer, 1, err);
}

static cvd_status end_word(cvd_json_stream *s, cvd_error *err)
{
    s->word[s->word_length] = '\0';
    s->token = NO_TOKEN;
    s->expected = SEPARATOR;
    float number = 0;
    const cvd_number_status parsed = cvd_number_parse(s->word, &number);
    if (s->in_data && parsed == CVD_NUMBER_OK)
        return add_number(s, number, err);
    if (s->in_data && is_truth(s->word))
        return add_number(s, *s->word == 't' ? 1.0F : 0.0F, err);
    if (s->in_data)
        return cvd_fail(err, CVD_EINVAL, "found %s in `data`, expected a number%s", s->word,
                        parsed == CVD_NUMBER_TOO_LARGE ? " that fits in FP32" : "");
    if (parsed == CVD_NUMBER_MALFORMED && !is_truth(s->word) && strcmp(s->word, "null") != 0)
        return cvd_fail(err, CVD_EINVAL, "found %s, expected a value", s->word);
    if (parsed == CVD_NUMBER_OK && !isdigit((unsigned char)s->word[s->word_length - 1]))
        return keep(s, "1e999", 5, err); /* NaN or an infinity, in a form that cJSON reads */
    return keep(s, s->word, s->word_length, err);
}

/* cJSON lets malformed text through, and cuts a string short at \u0000. */
static cvd_status check_string(const char *at, cvd_error *err)
{
    while (*at) {
        if (at[0] == '\\' && at[1] == 'u') {
            if (strspn(at + 2, "0123456789abcdefABCDEF") < 4 || strncmp(at + 2, "0000", 4) == 0)
                return cvd_fail(err, CVD_EINVAL, "found %.6s, expected \\u0001 to \\uffff", at);
        } else if (at[0] == '\\' && !strchr("\"\\/bfnrt", at[1])) {
            return cvd_fail(err, CVD_EINVAL, "found the unknown escape %.2s in a string", at);
        }
        const size_t length = at[0] == '\\' ? 2 : cvd_character_bytes(at);
        if (length == 0)
            return cvd_fail(err, CVD_EINVAL, "found byte 0x%02x in a string, expected UTF-8",
                            (unsigned char)*at);
        at += length;
    }
    return CVD_OK;
}

static bool key_is(const char *quoted, const char *name)
{
    const size_t length = strlen(name);
    if (!strchr(quoted, '\\'))
        return strlen(quoted) == length + 2 && memcmp(quoted + 1, name, length) == 0;
    cJSON *key = cJSON_Parse(quoted);
    const bool same = key && strcmp(key->valuestring, name) == 0;
    cJSON_Delete(key);
    return same;
}

static cvd_status end_string(cvd_json_stream *s, cvd_error *err)
{
    const char *quoted = s->envelope.data + s->string_start;
    CVD_TRY(check_string(quoted, err));
    if (expects_key(s) && s->depth == 1)
        s->after_inputs_key = key_is(quoted, "inputs");
    if (expects_key(s) && s->depth == DATA_DEPTH)
        s->after_data_key = key_is(quoted, "data");
    s->expected = expects_key(s) ? COLON : SEPARATOR;
    s->token = NO_TOKEN;
    return CVD_OK;
}

static cvd_status scan_string_byte(cvd_json_stream *s, char c, cvd_error *err)
{
    if ((unsigned char)c < 0x20)
        return cvd_fail(err, CVD_EINVAL, "found byte 0x%02x in a string, expected an escape", c);
    CVD_TRY(keep(s, &c, 1, err));
    if (s->token == STRING && c == '"')
        return end_string(s, err);
    s->token = s->token == STRING && c == '\\' ? STRING_ESCAPE : STRING;
    return CVD_OK;
}

static bool is_word_byte(char c)
{
    return (c >= '0' && c <= '9') || c == '.' || c == '-' || c == '+' || (c >= 'a' && c <= 'z') ||
           (c >= 'A' && c <= 'Z');
}

static cvd_status start_token(cvd_json_stream *s, char c, cvd_error *err)
{
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    const bool inner_value = expects_value(s) && s->depth > 0;
    if (inner_value && is_word_byte(c)) {
        s->token = WORD;
        s->word[0] = c;
        s->word_length = 1;
        return CVD_OK;
    }
    if (c == '"' && s->in_data && inner_value) {
        s->token = DATA_STRING;
        s->span.string_count++;
        cvd_base64_open(&s->strings);
        return count_element(s, err);
    }
    if (c == '"' && !s->in_data && (inner_value || expects_key(s))) {
        s->token = STRING;
        s->string_start = s->envelope.length;
        return keep(s, &c, 1, err);
    }
    if (s->offset == s->mark_bytes && s->offset < 3 && c == byte_order_mark[s->offset]) {
        s->line_start = ++s->mark_bytes;
        return CVD_OK;
    }
    return unexpected(s, c, err);
}

static cvd_status scan_between_tokens(cvd_json_stream *s, char c, cvd_error *err)
{
    switch (c) {
    case '\n':
        s->line++;
        s->line_start = s->offset + 1;
        return CVD_OK;
    case ' ':
    case '\t':
    case '\r':
        return CVD_OK;
    case '{':
    case '[':
        return open_container(s, c, err);
    case '}':
    case ']':
        return close_container(s, c, err);
    case ',':
    case ':':
        if (s->expected != (c == ',' ? SEPARATOR : COLON))
            return unexpected(s, c, err);
        s->expected = c == ',' && s->closers[s->depth - 1] == '}' ? KEY : VALUE;
        return s->in_data ? CVD_OK : keep(s, &c, 1, err);
    default:
        return start_token(s, c, err);
    }
}

static cvd_status scan_data_string(cvd_json_stream *s, const char *bytes, size_t count,
                                   cvd_error *err)
{
    size_t taken;
    bool closed;
    const cvd_status status = cvd_base64_read(&s->strings, bytes, count, &taken, &closed, err);
    s->offset += (int64_t)taken;
    if (closed) {
        s->token = NO_TOKEN;
        s->expected = SEPARATOR;
    }
    return status;
}

/* Takes the rest of a word, or else one byte. Words are nearly all of a large request. */
static cvd_status scan_some(cvd_json_stream *s, const char *bytes, size_t count, cvd_error *err)
{
    if (s->token == DATA_STRING)
        return scan_data_string(s, bytes, count, err);
    if (s->token != WORD) {
        CVD_TRY(s->token == NO_TOKEN ? scan_between_tokens(s, *bytes, err)
                                     : scan_string_byte(s, *bytes, err));
        s->offset++;
        return CVD_OK;
    }
    const size_t room = CVD_MAX_NUMBER_BYTES - s->word_length;
    size_t length = 0;
    while (length < count && length < room && is_word_byte(bytes[length]))
        length++;
    memcpy(s->word + s->word_length, bytes, length);
    s->word_length += length;
    s->offset += (int64_t)length;
    if (length == count)
        return CVD_OK;
    if (is_word_byte(bytes[length]))
        return cvd_fail(err, CVD_EINVAL, "a number is over the limit of %d characters",
                        CVD_MAX_NUMBER_BYTES);
    return end_word(s, err);
}

static cvd_status add_position(const cvd_json_stream *s, cvd_error *err)
{
    return cvd_wrap(err, "JSON line %" PRId64 ", column %" PRId64, s->line,
                    s->offset - s->line_start + 1);
}

cvd_status cvd_json_stream_feed(cvd_json_stream *stream, const char *bytes, size_t count,
                                cvd_error *err)
{
    const int64_t start = stream->offset;
    for (size_t done = 0; done < count; done = (size_t)(stream->offset - start))
        if (scan_some(stream, bytes + done, count - done, err))
            return add_position(stream, err);
    return CVD_OK;
}

cvd_status cvd_json_stream_finish(cvd_json_stream *stream, cvd_error *err)
{
    if (stream->offset == 0)
        return cvd_fail(err, CVD_EINVAL, "the body is empty, expected a JSON object with `inputs`");
    if (stream->token == WORD)
        stream->expected = SEPARATOR;
    if (stream->expected != NOTHING) {
        const bool in_string = stream->token != NO_TOKEN && stream->token != WORD;
        cvd_error_set(err, CVD_EINVAL, "the text ends, expected %s",
                      in_string ? "a closing quote" : expected_text(stream));
        return add_position(stream, err);
    }
    if (stream->numbers.failed || stream->integers.failed || stream->spans.failed)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory");
    return CVD_OK;
}

size_t cvd_json_stream_held_bytes(const cvd_json_stream *stream)
{
    return stream->envelope.length + stream->numbers.length + stream->integers.length +
           stream->spans.length + stream->strings.elements.length;
}

bool cvd_json_stream_has_strings(const cvd_json_stream *stream)
{
    return stream->strings.elements.length > 0;
}

const cvd_text *cvd_json_stream_envelope(const cvd_json_stream *stream)
{
    return &stream->envelope;
}

cvd_tensor_contents cvd_json_stream_array(const cvd_json_stream *stream, int index)
{
    const data_span *span = (const data_span *)stream->spans.data + index;
    const bool kept = span->count > 0 && span->string_count == 0 &&
                      span->first + span->count <= stream->max_numbers;
    return (cvd_tensor_contents){
        .nesting = span->nesting,
        .count = span->count,
        .numbers = kept ? (const float *)stream->numbers.data + span->first : NULL,
        .integers = kept && stream->keeps_integers
                        ? (const int64_t *)(stream->integers.data + span->integers_start)
                        : NULL,
        .first_fraction = span->first_fraction,
        .first_truth = span->first_truth,
        .string_count = span->string_count,
        .strings =
            span->string_count > 0 ? stream->strings.elements.data + span->strings_start : NULL,
        .string_bytes = span->strings_end - span->strings_start,
    };
}
