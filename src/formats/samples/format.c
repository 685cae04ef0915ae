/* Tells a sample's format from its first bytes. */
#include "formats/samples/reader.h"

#include "base/arith.h"
#include "formats/sniff.h"

#include <string.h>

typedef struct {
    size_t offset, length;
    const char *magic, *name;
} signature;

/* clang-format off */
#define AT(offset, magic) offset, sizeof(magic) - 1, magic
/* clang-format on */

static const signature supported[] = {
    {AT(0, "\xff\xd8\xff"), "jpeg"}, {AT(0, "\x89PNG"), "png"}, {AT(0, "\x93NUMPY"), "npy"}};

/* What people often send by mistake, so that the error can name it. */
static const signature unsupported[] = {
    {AT(0, "GIF8"), "a GIF image"},
    {AT(8, "WEBP"), "a WebP image"},
    {AT(4, "ftypavi"), "an AVIF image"},
    {AT(4, "ftyphe"), "a HEIC image"},
    {AT(4, "ftypmif1"), "a HEIC image"},
    {AT(0, "II*\0"), "a TIFF or camera raw image"},
    {AT(0, "MM\0*"), "a TIFF or camera raw image"},
    {AT(0, "BM"), "a BMP image"},
    {AT(0, "PK\x03\x04"), "a zip archive, such as an .npz file"},
    {AT(0, "{"), "JSON"},
};

static const char *match(const signature *table, size_t count, const char *bytes, size_t length)
{
    for (const signature *s = table; s < table + count; s++)
        if (length >= s->offset + s->length && memcmp(bytes + s->offset, s->magic, s->length) == 0)
            return s->name;
    return NULL;
}

const char *cvd_sample_format(const void *bytes, size_t length)
{
    return match(supported, CVD_COUNT(supported), bytes, length);
}

cvd_status cvd_sample_refuse(const void *bytes, size_t length, cvd_error *err)
{
    const char *what = match(unsupported, CVD_COUNT(unsupported), bytes, length);
    if (!what)
        what = cvd_sniff(bytes, length);
    return cvd_fail(err, CVD_EINVAL, "this is %s; expected a JPEG, PNG or .npy file",
                    what ? what : "in no format that convd knows");
}

bool cvd_sample_is(const void *bytes, size_t length, const char *format)
{
    const char *found = cvd_sample_format(bytes, length);
    return found && strcmp(found, format) == 0;
}

cvd_status cvd_sample_decode(cvd_image *out, const void *bytes, size_t length, bool with_pixels,
                             cvd_error *err)
{
    if (cvd_sample_is(bytes, length, "jpeg"))
        return cvd_jpeg_read(out, bytes, length, with_pixels, err);
    if (cvd_sample_is(bytes, length, "png"))
        return cvd_png_read(out, bytes, length, with_pixels, err);
    return cvd_sample_refuse(bytes, length, err);
}
