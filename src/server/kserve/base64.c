#include "server/kserve/base64.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

void cvd_base64_open(cvd_base64_reader *reader)
{
    const uint32_t length = 0;
    cvd_text_append(&reader->elements, &length, sizeof length);
    *reader = (cvd_base64_reader){.elements = reader->elements, .start = reader->elements.length};
}

static int digit_value(char c)
{
    if (c >= 'A' && c <= 'Z')
        return c - 'A';
    if (c >= 'a' && c <= 'z')
        return c - 'a' + 26;
    if (c >= '0' && c <= '9')
        return c - '0' + 52;
    return c == '+' || c == '-' ? 62 : c == '/' || c == '_' ? 63 : -1;
}

static bool take_digit(cvd_base64_reader *reader, char c)
{
    const int value = digit_value(c);
    if (value < 0 || reader->padded) {
        reader->padded = true;
        return c == '=';
    }
    reader->bits = reader->bits << 6 | (uint32_t)value;
    reader->bit_count += 6;
    return true;
}

/* A JSON writer may escape any character, and many do so with "/", "+" or "=". MIME's base64 has
 * line breaks, which JSON can hold only as escapes. */
static bool take_escaped(cvd_base64_reader *reader, char c)
{
    reader->escape[reader->escape_length++] = c;
    reader->escape[reader->escape_length] = '\0';
    const char kind = reader->escape[1], *digits = reader->escape + 2;
    if (reader->escape_length == 1)
        return true;
    if (kind == 'u' && reader->escape_length > 2 && !isxdigit((unsigned char)c))
        return false;
    if (kind == 'u' && reader->escape_length < sizeof reader->escape - 1)
        return true;
    reader->escape_length = 0;
    if (kind != 'u')
        return kind == 'n' || kind == 'r' || (kind == '/' && take_digit(reader, kind));
    const long code = strtol(digits, NULL, 16);
    return code == '\n' || code == '\r' || (code < 0x80 && take_digit(reader, (char)code));
}

static bool take_character(cvd_base64_reader *reader, char c)
{
    return reader->escape_length > 0 || c == '\\' ? take_escaped(reader, c) : take_digit(reader, c);
}

cvd_status cvd_base64_read(cvd_base64_reader *reader, const char *text, size_t count, size_t *taken,
                           bool *closed, cvd_error *err)
{
    uint8_t block[1024];
    size_t filled = 0;
    *closed = false;
    for (*taken = 0; *taken < count && filled < sizeof block && !*closed; ++*taken) {
        *closed = text[*taken] == '"' && reader->escape_length == 0;
        if (!*closed && !take_character(reader, text[*taken]))
            return cvd_fail(err, CVD_EINVAL,
                            "found a string in `data` that is not plain base64, expected a number "
                            "or, for BYTES, a file in base64");
        if (reader->bit_count >= 8) {
            reader->bit_count -= 8;
            block[filled++] = (uint8_t)(reader->bits >> reader->bit_count);
        }
    }
    cvd_text_append(&reader->elements, block, filled);
    if (reader->elements.failed)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory");
    const uint32_t length = (uint32_t)(reader->elements.length - reader->start);
    memcpy(reader->elements.data + reader->start - sizeof length, &length, sizeof length);
    return CVD_OK;
}
