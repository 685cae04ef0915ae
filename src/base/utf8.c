#include "base/utf8.h"

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* Reads no further than `available` bytes, nor than the first that cannot continue a character. */
static size_t character_bytes(const char *text, size_t available)
{
    static const uint32_t smallest[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    const unsigned char *bytes = (const unsigned char *)text;
    if (bytes[0] < 0x80)
        return 1;
    const size_t length = bytes[0] >= 0xf0 ? 4 : bytes[0] >= 0xe0 ? 3 : 2;
    if (bytes[0] < 0xc0 || bytes[0] >= 0xf8 || length > available)
        return 0;
    uint32_t code = bytes[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (bytes[i] & 0x3fU);
    }
    const bool surrogate = code >= 0xd800 && code <= 0xdfff;
    return code < smallest[length] || code > 0x10ffff || surrogate ? 0 : length;
}

size_t cvd_character_bytes(const char *text)
{
    return character_bytes(text, SIZE_MAX);
}

size_t cvd_utf8_prefix(const char *text, size_t length)
{
    size_t offset = 0;
    for (size_t count = 1; count > 0 && offset < length; offset += count)
        count = character_bytes(text + offset, length - offset);
    return offset;
}

void cvd_utf8_append(cvd_text *out, const char *text)
{
    static const char replacement[] = "\xef\xbf\xbd";
    for (size_t bytes; *text; text += bytes ? bytes : 1) {
        bytes = cvd_character_bytes(text);
        cvd_text_append(out, bytes ? text : replacement, bytes ? bytes : strlen(replacement));
    }
}
