#include "formats/text_file.h"

#include "base/file.h"
#include "base/utf8.h"
#include "formats/sniff.h"

#include <string.h>

#define UTF8_BOM "\xef\xbb\xbf"

cvd_position cvd_text_position(const char *text, size_t offset)
{
    cvd_position position = {1, 1};
    for (size_t i = 0; i < offset; i++) {
        if (text[i] == '\n')
            position = (cvd_position){position.line + 1, 1};
        else if ((text[i] & 0xc0) != 0x80)
            position.column++;
    }
    return position;
}

/* Drops byte-order marks, which joined files have in the middle too, and the end mark of DOS. */
static void tidy(cvd_text *text)
{
    char *end = text->data;
    for (const char *at = text->data; *at; at++) {
        if (strncmp(at, UTF8_BOM, 3) == 0)
            at += 2;
        else if (*at == '\r' && at[1] != '\n')
            *end++ = '\n';
        else if (*at != '\r' && (*at != '\x1a' || at[1]))
            *end++ = *at;
    }
    *end = '\0';
    text->length = (size_t)(end - text->data);
}

cvd_status cvd_text_file_read(cvd_text *out, const char *path, const char *expected, cvd_error *err)
{
    CVD_TRY(cvd_file_read(out, path, (size_t)CVD_MAX_TEXT_BYTES + 1, err));
    const char *kind = cvd_sniff(out->data, out->length);
    if (kind)
        return cvd_fail(err, CVD_EINVAL, "expected %s, but this is %s", expected, kind);
    if (out->length > CVD_MAX_TEXT_BYTES)
        return cvd_fail(err, CVD_EINVAL, "the file is larger than the limit of %d MiB for %s",
                        CVD_MAX_TEXT_BYTES >> 20, expected);
    const size_t valid_bytes = cvd_utf8_prefix(out->data, strlen(out->data));
    if (valid_bytes < out->length)
        return cvd_fail(
            err, CVD_EINVAL,
            "line %d is not UTF-8 text, as %s must be; convert the file with `iconv -f ENCODING -t "
            "UTF-8 '%s' > NEW_FILE`, "
            "where ENCODING is the one that it was saved in, such as UTF-16, GBK or WINDOWS-1252",
            cvd_text_position(out->data, valid_bytes).line, expected, path);
    tidy(out);
    return CVD_OK;
}
