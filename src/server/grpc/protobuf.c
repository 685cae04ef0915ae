#include "server/grpc/protobuf.h"

#include "base/utf8.h"

#include <string.h>

enum { MOST_VARINT_BYTES = 10 };

static void skip(cvd_proto_span *rest, size_t count)
{
    rest->data += count;
    rest->size -= count;
}

bool cvd_proto_take_varint(cvd_proto_span *rest, uint64_t *out, bool *malformed)
{
    *out = 0;
    for (size_t i = 0; i < rest->size && i < MOST_VARINT_BYTES; i++) {
        const uint8_t byte = (uint8_t)rest->data[i];
        *out |= (uint64_t)(byte & 0x7f) << 7 * i;
        if (byte < 0x80) {
            skip(rest, i + 1);
            return true;
        }
    }
    *malformed |= rest->size >= MOST_VARINT_BYTES;
    return false;
}

bool cvd_proto_take_head(cvd_proto_span *rest, cvd_proto_field *out, bool *malformed)
{
    uint64_t key;
    if (!cvd_proto_take_varint(rest, &key, malformed))
        return false;
    *out = (cvd_proto_field){.key = (uint32_t)key};
    const uint64_t type = key & 7;
    const size_t width = type == CVD_WIRE_FIXED64 ? 8 : type == CVD_WIRE_FIXED32 ? 4 : 0;
    if (key >> 3 == 0 || key > UINT32_MAX ||
        (width == 0 && type != CVD_WIRE_VARINT && type != CVD_WIRE_BYTES)) {
        *malformed = true;
        return false;
    }
    if (width == 0)
        return cvd_proto_take_varint(rest, &out->value, malformed);
    if (rest->size < width)
        return false;
    memcpy(&out->value, rest->data, width);
    skip(rest, width);
    return true;
}

bool cvd_proto_next(cvd_proto_span *rest, cvd_proto_field *out, bool *malformed)
{
    if (rest->size == 0)
        return false;
    if (!cvd_proto_take_head(rest, out, malformed) ||
        (cvd_proto_has_bytes(out) && out->value > rest->size)) {
        *malformed = true;
        return false;
    }
    out->bytes = (cvd_proto_span){rest->data, cvd_proto_has_bytes(out) ? out->value : 0};
    skip(rest, out->bytes.size);
    return true;
}

cvd_proto_field cvd_proto_find(cvd_proto_span message, uint32_t key, bool *malformed)
{
    cvd_proto_field found = {0};
    for (cvd_proto_field field; cvd_proto_next(&message, &field, malformed);)
        if (field.key == key)
            found = field;
    return found;
}

bool cvd_proto_equals(cvd_proto_span span, const char *text)
{
    return span.size == strlen(text) && (span.size == 0 || memcmp(span.data, text, span.size) == 0);
}

cvd_status cvd_proto_copy_string(char *out, size_t capacity, cvd_proto_span span, const char *what,
                                 cvd_error *err)
{
    if (span.size >= capacity)
        return cvd_fail(err, CVD_EINVAL, "%s has %zu bytes, expected fewer than %zu", what,
                        span.size, capacity);
    if (span.size > 0)
        memcpy(out, span.data, span.size);
    out[span.size] = '\0';
    if (strlen(out) < span.size || cvd_utf8_prefix(out, span.size) < span.size)
        return cvd_fail(err, CVD_EINVAL, "%s is not UTF-8, or has a NUL in it", what);
    return CVD_OK;
}

size_t cvd_proto_write_varint(char *out, uint64_t value)
{
    size_t count = 0;
    for (; value >= 0x80; value >>= 7)
        out[count++] = (char)(value | 0x80);
    out[count++] = (char)value;
    return count;
}

static void put_varint(cvd_text *out, uint64_t value)
{
    char bytes[MOST_VARINT_BYTES];
    cvd_text_append(out, bytes, cvd_proto_write_varint(bytes, value));
}

void cvd_proto_put_number(cvd_text *out, uint32_t number, uint64_t value)
{
    put_varint(out, CVD_VARINT_KEY(number));
    put_varint(out, value);
}

void cvd_proto_put_bytes(cvd_text *out, uint32_t number, const void *bytes, size_t count)
{
    put_varint(out, CVD_BYTES_KEY(number));
    put_varint(out, count);
    cvd_text_append(out, bytes, count);
}

void cvd_proto_put_string(cvd_text *out, uint32_t number, const char *text)
{
    const size_t opened = cvd_proto_open(out, number);
    cvd_utf8_append(out, text);
    cvd_proto_close(out, opened);
}

size_t cvd_proto_open(cvd_text *out, uint32_t number)
{
    put_varint(out, CVD_BYTES_KEY(number));
    return out->length;
}

/* The length is appended to make room, and then put before the contents. */
void cvd_proto_close(cvd_text *out, size_t opened)
{
    char length[MOST_VARINT_BYTES];
    const size_t count = out->length - opened, width = cvd_proto_write_varint(length, count);
    cvd_text_append(out, length, width);
    if (out->failed)
        return;
    memmove(out->data + opened + width, out->data + opened, count);
    memcpy(out->data + opened, length, width);
}
