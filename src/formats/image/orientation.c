#include "formats/image/orientation.h"

#include <ctype.h>
#include <string.h>

enum { ABSENT = -1 };

bool cvd_span_skip(cvd_byte_span *span, const char *prefix, size_t prefix_bytes)
{
    if (span->length < prefix_bytes || memcmp(span->data, prefix, prefix_bytes) != 0)
        return false;
    *span = (cvd_byte_span){span->data + prefix_bytes, span->length - prefix_bytes};
    return true;
}

/* A TIFF header's first byte gives the byte order of all that follows. */
static size_t tiff_number(const uint8_t *tiff, size_t offset, size_t bytes)
{
    size_t value = 0;
    for (size_t i = 0; i < bytes; i++)
        value = value << 8 | tiff[offset + (tiff[0] == 'M' ? i : bytes - 1 - i)];
    return value;
}

static int64_t read_exif(cvd_byte_span exif)
{
    enum { HEADER_BYTES = 8, ENTRY_BYTES = 12, ORIENTATION_TAG = 0x112 };
    enum { TYPE_LONG = 4, TYPE_SIGNED_LONG = 9 };
    while (cvd_span_skip(&exif, "Exif\0", sizeof "Exif\0"))
        continue; /* writers copy a JPEG's mark along with the block, some of them twice */
    const uint8_t *tiff = exif.data;
    if (exif.length < HEADER_BYTES ||
        (memcmp(tiff, "II*\0", 4) != 0 && memcmp(tiff, "MM\0*", 4) != 0))
        return ABSENT;
    const size_t directory = tiff_number(tiff, 4, 4);
    if (directory > exif.length - 2)
        return ABSENT;
    int64_t value = ABSENT;
    size_t entry = directory + 2;
    for (size_t left = tiff_number(tiff, directory, 2);
         left > 0 && entry + ENTRY_BYTES <= exif.length; left--, entry += ENTRY_BYTES) {
        const size_t type = tiff_number(tiff, entry + 2, 2);
        const bool is_long = type == TYPE_LONG || type == TYPE_SIGNED_LONG;
        if (tiff_number(tiff, entry, 2) == ORIENTATION_TAG)
            value = (int64_t)tiff_number(tiff, entry + 8, is_long ? 4 : 2);
    }
    return value;
}

/* The property is an attribute, tiff:Orientation="6", or an element, <tiff:Orientation>6. */
static int64_t read_xmp(cvd_byte_span xmp)
{
    static const char name[] = "tiff:Orientation";
    for (size_t start = 0; start < xmp.length; start++) {
        cvd_byte_span rest = {xmp.data + start, xmp.length - start};
        if (cvd_span_skip(&rest, name, strlen(name)) &&
            (cvd_span_skip(&rest, "=\"", 2) || cvd_span_skip(&rest, ">", 1)) && rest.length > 0 &&
            isdigit(*rest.data))
            return *rest.data - '0';
    }
    return ABSENT;
}

int cvd_find_orientation(cvd_byte_span exif, cvd_byte_span xmp)
{
    int64_t value = read_exif(exif);
    if (value == ABSENT)
        value = read_xmp(xmp);
    return value >= 1 && value <= 8 ? (int)value : 1;
}
