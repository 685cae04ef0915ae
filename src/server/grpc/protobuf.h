/* protobuf.h: the wire format of Protocol Buffers, field by field. A generated parser would need a
 * whole message at once, and would copy its tensors. */
#pragma once

#include "base/text.h"

#include <stdint.h>

/* A field's key has its number and its wire type, so one of an unexpected type counts as unknown.
 */
enum { CVD_WIRE_VARINT = 0, CVD_WIRE_FIXED64 = 1, CVD_WIRE_BYTES = 2, CVD_WIRE_FIXED32 = 5 };
#define CVD_VARINT_KEY(number) ((number) << 3 | CVD_WIRE_VARINT)
#define CVD_BYTES_KEY(number) ((number) << 3 | CVD_WIRE_BYTES)

enum { CVD_MAX_FIELD_HEAD_BYTES = 20 }; /* a key, and a number or a length */

#define CVD_NOT_PROTOBUF "the message is cut short, or is not in the format of Protocol Buffers"

typedef struct {
    const char *data;
    size_t size;
} cvd_proto_span;

typedef struct {
    uint32_t key;
    uint64_t value; /* the number's bits, or the length of the bytes */
    cvd_proto_span bytes;
} cvd_proto_field;

static inline bool cvd_proto_has_bytes(const cvd_proto_field *field)
{
    return (field->key & 7) == CVD_WIRE_BYTES;
}

/* Each takes something off the front of *rest. False if that is not whole, and then it also sets
 * *malformed if no further bytes could make it so. The second stops before a field's bytes. */
bool cvd_proto_take_varint(cvd_proto_span *rest, uint64_t *out, bool *malformed);
bool cvd_proto_take_head(cvd_proto_span *rest, cvd_proto_field *out, bool *malformed);
/* For a whole message. False at its end, or after setting *malformed. */
bool cvd_proto_next(cvd_proto_span *rest, cvd_proto_field *out, bool *malformed);
/* The last field with that key, which is the one that counts; zeros if there is none. */
cvd_proto_field cvd_proto_find(cvd_proto_span message, uint32_t key, bool *malformed);

bool cvd_proto_equals(cvd_proto_span span, const char *text);
/* Copies a string and adds a NUL. The error names it as `what`. */
cvd_status cvd_proto_copy_string(char *out, size_t capacity, cvd_proto_span span, const char *what,
                                 cvd_error *err);

/* Gives the number of bytes, which is at most 10. */
size_t cvd_proto_write_varint(char *out, uint64_t value);
void cvd_proto_put_number(cvd_text *out, uint32_t number, uint64_t value);
void cvd_proto_put_bytes(cvd_text *out, uint32_t number, const void *bytes, size_t count);
void cvd_proto_put_string(cvd_text *out, uint32_t number, const char *text); /* repairs UTF-8 */
/* What is appended between these two becomes one field. */
size_t cvd_proto_open(cvd_text *out, uint32_t number);
void cvd_proto_close(cvd_text *out, size_t opened);
