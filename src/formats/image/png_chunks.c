#include "formats/image/png_chunks.h"

#include <ctype.h>
#include <string.h>

#define ZLIB_CONST
#include <zlib.h>

enum { SIGNATURE_BYTES = 8, FIELD_BYTES = 4 /* a chunk's length, type or CRC */ };
enum { BLOCK_BYTES = 16 << 10, MOST_INFLATED_TEXT_BYTES = 4 << 20 };

typedef struct {
    const uint8_t *type; /* NULL for no chunk */
    cvd_byte_span body;
} chunk;

static uint32_t big_endian(const uint8_t *bytes)
{
    return (uint32_t)bytes[0] << 24 | (uint32_t)bytes[1] << 16 | (uint32_t)bytes[2] << 8 | bytes[3];
}

static bool has_type(const chunk *c, const char *type)
{
    return c->type && memcmp(c->type, type, FIELD_BYTES) == 0;
}

/* Moves a zeroed chunk to the first, and any other to the next. False past the last whole one. */
static bool next_chunk(cvd_byte_span file, chunk *c)
{
    const size_t frame_bytes = (size_t)3 * FIELD_BYTES;
    const size_t start = c->type ? (size_t)(c->body.data - file.data) + c->body.length + FIELD_BYTES
                                 : SIGNATURE_BYTES;
    if (has_type(c, "IEND") || file.length < start + frame_bytes)
        return false;
    const size_t length = big_endian(file.data + start);
    if (length > file.length - start - frame_bytes)
        return false;
    c->type = file.data + start + FIELD_BYTES;
    c->body = (cvd_byte_span){c->type + FIELD_BYTES, length};
    return true;
}

static cvd_status out_of_memory(cvd_error *err)
{
    return cvd_fail(err, CVD_ENOMEM, "out of host memory for the image");
}

/* Moves past the next such byte, or to the end if there is none. */
static void skip_past(cvd_byte_span *span, char byte)
{
    const uint8_t *found = span->length ? memchr(span->data, byte, span->length) : NULL;
    *span = found ? (cvd_byte_span){found + 1, span->length - (size_t)(found + 1 - span->data)}
                  : (cvd_byte_span){0};
}

/* Text that is damaged, or past the limit, ends early. */
static void inflate_text(cvd_text *out, cvd_byte_span packed)
{
    z_stream stream = {.next_in = packed.data, .avail_in = (uInt)packed.length};
    int result = inflateInit(&stream);
    while (result == Z_OK && stream.total_out < MOST_INFLATED_TEXT_BYTES) {
        uint8_t block[BLOCK_BYTES];
        stream.next_out = block;
        stream.avail_out = sizeof block;
        result = inflate(&stream, Z_NO_FLUSH);
        cvd_text_append(out, block, sizeof block - stream.avail_out);
    }
    out->failed |= result == Z_MEM_ERROR;
    inflateEnd(&stream);
}

/* What a chunk holds after its keyword. The result lies in the file or in *room. */
static cvd_byte_span read_value(const chunk *c, cvd_text *room)
{
    cvd_byte_span value = c->body;
    if (!c->type || has_type(c, "eXIf"))
        return value;
    skip_past(&value, '\0');
    if (has_type(c, "tEXt"))
        return value;
    const bool international = has_type(c, "iTXt");
    const size_t flag_bytes = international ? 2 : 1; /* whether it is compressed, and how */
    if (value.length < flag_bytes)
        return (cvd_byte_span){0};
    const bool compressed = !international || value.data[0];
    value = (cvd_byte_span){value.data + flag_bytes, value.length - flag_bytes};
    if (international) {
        skip_past(&value, '\0'); /* the language */
        skip_past(&value, '\0'); /* the keyword in that language */
    }
    if (!compressed)
        return value;
    inflate_text(room, value);
    return cvd_span_of_text(room);
}

/* ImageMagick's form: an empty line, the profile's name, its length, and lines of hexadecimal. */
static cvd_byte_span read_raw_profile(cvd_byte_span text, cvd_text *room)
{
    for (int line = 0; line < 3; line++)
        skip_past(&text, '\n');
    unsigned digits = 1; /* the 1 reaches bit 8 when a byte is whole */
    for (size_t i = 0; i < text.length; i++) {
        const int digit = tolower(text.data[i]);
        if (isxdigit(digit))
            digits = digits << 4 | (unsigned)(isdigit(digit) ? digit - '0' : digit - 'a' + 10);
        if (digits > UINT8_MAX) {
            cvd_text_append(room, &(uint8_t){(uint8_t)digits}, 1);
            digits = 1;
        }
    }
    return cvd_span_of_text(room);
}

static bool has_keyword(const chunk *c, const char *keyword)
{
    cvd_byte_span body = c->body;
    return (has_type(c, "tEXt") || has_type(c, "zTXt") || has_type(c, "iTXt")) &&
           cvd_span_skip(&body, keyword, strlen(keyword) + 1);
}

/* The last chunk of each kind counts, so at most two are inflated however many there are. */
cvd_status cvd_png_find_orientation(cvd_byte_span file, int *out, cvd_error *err)
{
    chunk exif = {0}, raw_profile = {0}, xmp = {0};
    bool past_pixels = false;
    for (chunk c = {0}; next_chunk(file, &c);) {
        if (past_pixels && has_type(&c, "fcTL")) /* an animation's next frame */
            break;
        past_pixels |= has_type(&c, "IDAT");
        if (has_type(&c, "eXIf") || has_keyword(&c, "exif"))
            exif = c;
        else if (has_keyword(&c, "Raw profile type exif"))
            raw_profile = c;
        else if (has_keyword(&c, "XML:com.adobe.xmp"))
            xmp = c;
    }
    cvd_text exif_room = {0}, hex_room = {0}, xmp_room = {0};
    const cvd_byte_span tiff =
        exif.type ? read_value(&exif, &exif_room)
                  : read_raw_profile(read_value(&raw_profile, &hex_room), &exif_room);
    *out = cvd_find_orientation(tiff, read_value(&xmp, &xmp_room));
    const bool failed = exif_room.failed || hex_room.failed || xmp_room.failed;
    cvd_text_free(&exif_room);
    cvd_text_free(&hex_room);
    cvd_text_free(&xmp_room);
    return failed ? out_of_memory(err) : CVD_OK;
}

static uint32_t stated_crc(const chunk *c)
{
    return big_endian(c->body.data + c->body.length);
}

static bool has_right_crc(const chunk *c)
{
    return crc32_z(0, c->type, FIELD_BYTES + c->body.length) == stated_crc(c);
}

/* zlib's verdict on the pixel data, which is Z_STREAM_END only if it is whole and of that size. */
static int inflate_pixels(cvd_byte_span file, uint64_t raw_bytes)
{
    z_stream stream = {0};
    int result = inflateInit(&stream);
    for (chunk c = {0}; result == Z_OK && next_chunk(file, &c);) {
        stream.next_in = c.body.data;
        stream.avail_in = has_type(&c, "IDAT") ? (uInt)c.body.length : 0;
        while (result == Z_OK && stream.avail_in > 0) {
            uint8_t block[BLOCK_BYTES];
            stream.next_out = block;
            stream.avail_out = sizeof block;
            result = stream.total_out > raw_bytes ? Z_DATA_ERROR : inflate(&stream, Z_NO_FLUSH);
        }
    }
    if (result == Z_STREAM_END && stream.total_out != raw_bytes)
        result = Z_DATA_ERROR;
    inflateEnd(&stream);
    return result;
}

cvd_status cvd_png_check_sums(cvd_byte_span file, uint64_t raw_bytes, bool uses_palette,
                              cvd_error *err)
{
    bool doubtful = false;
    for (chunk c = {0}; next_chunk(file, &c);) {
        /* A palette has no other checksum, so its CRC must match, unless the writer left it 0. */
        if (uses_palette && has_type(&c, "PLTE") && !has_right_crc(&c) && stated_crc(&c) != 0)
            return cvd_fail(err, CVD_EINVAL, "cannot read the PNG file: its palette is damaged");
        if (has_type(&c, "IHDR") || has_type(&c, "IDAT"))
            doubtful = doubtful || !has_right_crc(&c);
    }
    const int result = doubtful ? inflate_pixels(file, raw_bytes) : Z_STREAM_END;
    if (result == Z_MEM_ERROR)
        return out_of_memory(err);
    if (result != Z_STREAM_END)
        return cvd_fail(err, CVD_EINVAL, "cannot read the PNG file: its pixels are damaged");
    return CVD_OK;
}
