#include "server/core/compression.h"

#include <stdlib.h>
#include <string.h>

#define ZLIB_CONST
#include <zlib.h>

/* Added to zlib's window bits. */
enum { WRITE_GZIP = 16, READ_EITHER = 32 };

static const char *const names[] = {
    [CVD_IDENTITY] = "identity", [CVD_GZIP] = "gzip", [CVD_DEFLATE] = "deflate"};

const char *cvd_coding_name(cvd_content_coding coding)
{
    return names[coding];
}

static cvd_content_coding find(const char *word, size_t length)
{
    cvd_content_coding coding = CVD_IDENTITY;
    while (coding < CVD_UNKNOWN_CODING &&
           (strlen(names[coding]) != length || strncasecmp(word, names[coding], length) != 0))
        coding++;
    return coding;
}

cvd_content_coding cvd_coding_parse(const char *content_encoding)
{
    if (!content_encoding || !*content_encoding)
        return CVD_IDENTITY;
    return find(content_encoding, strlen(content_encoding));
}

cvd_content_coding cvd_coding_choose(const char *accept_encoding)
{
    cvd_content_coding best = CVD_IDENTITY;
    double best_weight = 0;
    for (const char *at = accept_encoding; at && *at;) {
        at += strspn(at, " \t,");
        const size_t length = strcspn(at, ",");
        const cvd_content_coding coding = find(at, strcspn(at, " \t;,"));
        const char *sign = memchr(at, '=', length);
        const double weight = sign ? strtod(sign + 1, NULL) : 1;
        if (coding != CVD_UNKNOWN_CODING && weight > best_weight) {
            best = coding;
            best_weight = weight;
        }
        at += length;
    }
    return best;
}

static void deflate_slice(z_stream *stream, int flush, cvd_text *packed)
{
    do {
        Bytef block[32 << 10];
        stream->next_out = block;
        stream->avail_out = sizeof block;
        deflate(stream, flush);
        cvd_text_append(packed, block, sizeof block - stream->avail_out);
    } while (stream->avail_out == 0);
}

cvd_status cvd_text_compress(cvd_text *text, cvd_content_coding coding, cvd_checkpoint checkpoint,
                             cvd_error *err)
{
    enum { MEMORY_LEVEL = 8, SLICE_BYTES = 1 << 20 };
    z_stream stream = {.next_in = (const Bytef *)text->data};
    cvd_text packed = {0};
    packed.failed = deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED,
                                 MAX_WBITS + (coding == CVD_GZIP ? WRITE_GZIP : 0), MEMORY_LEVEL,
                                 Z_DEFAULT_STRATEGY) != Z_OK;
    cvd_status status = CVD_OK;
    for (size_t left = text->length; status == CVD_OK && !packed.failed;) {
        stream.avail_in = left < SLICE_BYTES ? (uInt)left : SLICE_BYTES;
        left -= stream.avail_in;
        deflate_slice(&stream, left > 0 ? Z_NO_FLUSH : Z_FINISH, &packed);
        if (left == 0)
            break;
        status = cvd_checkpoint_pass(checkpoint, err);
    }
    deflateEnd(&stream);
    if (packed.failed)
        status = cvd_fail(err, CVD_ENOMEM, "out of host memory for the reply");
    if (status != CVD_OK)
        cvd_text_free(&packed);
    cvd_text_free(text);
    *text = packed;
    return status;
}

static cvd_status inflate_blocks(z_stream *stream, cvd_checkpoint checkpoint,
                                 cvd_inflated_reader *take, void *context, cvd_error *err)
{
    enum { BLOCKS_PER_CHECK = 32 };
    int code = Z_OK;
    for (size_t blocks = 1; code != Z_STREAM_END || stream->avail_in > 0; blocks++) {
        if (blocks % BLOCKS_PER_CHECK == 0)
            CVD_TRY(cvd_checkpoint_pass(checkpoint, err));
        if (code == Z_STREAM_END) /* gzip members may follow one another */
            inflateReset(stream);
        char block[32 << 10];
        stream->next_out = (Bytef *)block;
        stream->avail_out = sizeof block;
        code = inflate(stream, Z_NO_FLUSH);
        if (code == Z_MEM_ERROR)
            return cvd_fail(err, CVD_ENOMEM, "out of host memory");
        if (code == Z_BUF_ERROR)
            return cvd_fail(err, CVD_EINVAL, "the compressed body is cut short");
        if (code != Z_OK && code != Z_STREAM_END)
            return cvd_fail(err, CVD_EINVAL, "the body is not sound gzip or deflate: %s",
                            stream->msg ? stream->msg : "it needs a dictionary");
        if (stream->avail_out < sizeof block)
            CVD_TRY(take(context, block, sizeof block - stream->avail_out));
    }
    return CVD_OK;
}

cvd_status cvd_text_inflate(const cvd_text *packed, cvd_checkpoint checkpoint,
                            cvd_inflated_reader *take, void *context, cvd_error *err)
{
    z_stream stream = {.next_in = (const Bytef *)packed->data, .avail_in = (uInt)packed->length};
    if (inflateInit2(&stream, MAX_WBITS + READ_EITHER) != Z_OK)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory");
    const cvd_status status = inflate_blocks(&stream, checkpoint, take, context, err);
    inflateEnd(&stream);
    return status;
}
