/* orientation.h: which way up a picture is, from its EXIF and XMP metadata. Networks are trained on
 * what Pillow's exif_transpose gives, so these follow it. */
#pragma once

#include "base/text.h"

#include <stdint.h>

typedef struct {
    const uint8_t *data; /* may be NULL if the length is 0 */
    size_t length;
} cvd_byte_span;

static inline cvd_byte_span cvd_span_of_text(const cvd_text *text)
{
    return (cvd_byte_span){(const uint8_t *)text->data, text->length};
}

/* Moves past the prefix, if the span starts with it. */
bool cvd_span_skip(cvd_byte_span *span, const char *prefix, size_t prefix_bytes);

/* EXIF's number, from 1 for upright to 8. XMP counts only if EXIF has no such tag, and either may
 * be empty. Damaged metadata gives 1. */
int cvd_find_orientation(cvd_byte_span exif, cvd_byte_span xmp);
