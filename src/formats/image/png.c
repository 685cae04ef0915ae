#include "formats/image/image.h"

#include "formats/image/png_chunks.h"
#include "graph/preprocessing.h"

#include <png.h>
#include <string.h>

typedef struct {
    png_structp png;
    png_infop info;
    cvd_byte_span file;
    size_t offset;
    size_t allowance; /* how much more chunk data the present row may take */
    cvd_error *err;
} png_reader;

static void on_error(png_structp png, const char *cause)
{
    const png_reader *reader = png_get_error_ptr(png);
    cvd_error_set(reader->err, CVD_EINVAL, "cannot read the PNG file: %s", cause);
    png_longjmp(png, 1);
}

/* libpng only warns of a wrong Adler-32 that it reads after the last row. Its other warnings leave
 * the pixels whole. */
static void on_warning(png_structp png, const char *cause)
{
    if (strstr(cause, "incorrect data check"))
        on_error(png, cause);
}

static void take_bytes(png_structp png, png_bytep out, size_t count)
{
    png_reader *reader = png_get_io_ptr(png);
    if (count > reader->file.length - reader->offset) {
        cvd_error_set(reader->err, CVD_EINVAL, "the PNG file is cut off");
        png_longjmp(png, 1);
    }
    if (png_get_io_state(png) & PNG_IO_CHUNK_DATA) {
        if (count > reader->allowance)
            png_error(png, "it has far more data than its pixels need");
        reader->allowance -= count;
    }
    memcpy(out, reader->file.data + reader->offset, count);
    reader->offset += count;
}

/* What the pixel data inflates to: each row of each pass, after a byte that names its filter. */
static uint64_t count_raw_bytes(png_structp png, png_infop info)
{
    const int64_t width = png_get_image_width(png, info), height = png_get_image_height(png, info);
    const int64_t bits = (int64_t)png_get_bit_depth(png, info) * png_get_channels(png, info);
    if (png_get_interlace_type(png, info) == PNG_INTERLACE_NONE)
        return (uint64_t)(height * (1 + (width * bits + 7) / 8));
    int64_t bytes = 0;
    for (int pass = 0; pass < PNG_INTERLACE_ADAM7_PASSES; pass++)
        if (PNG_PASS_COLS(width, pass) > 0)
            bytes +=
                PNG_PASS_ROWS(height, pass) * (1 + (PNG_PASS_COLS(width, pass) * bits + 7) / 8);
    return (uint64_t)bytes;
}

static void read_rows(png_reader *reader, cvd_image *image)
{
    enum { SLACK_BYTES = 64 << 10 };
    png_structp png = reader->png;
    /* With the last row libpng inflates all that follows it, which may be a thousand times the
     * file's size. No row needs more than twice its own. */
    const size_t row_allowance = 2 * png_get_rowbytes(png, reader->info) + SLACK_BYTES;
    png_set_expand(png);
    png_set_strip_16(png);
    png_set_strip_alpha(png);
    png_set_gray_to_rgb(png);
    const int passes = png_set_interlace_handling(png);
    png_read_update_info(png, reader->info);
    const size_t row_bytes = (size_t)image->width * CVD_COLOURS;
    if (png_get_rowbytes(png, reader->info) != row_bytes)
        png_error(png, "its pixels cannot be made RGB");
    for (int pass = 0; pass < passes; pass++) {
        for (size_t y = 0; y < (size_t)image->height; y++) {
            reader->allowance = row_allowance;
            png_read_row(png, image->pixels + y * row_bytes, NULL);
        }
    }
}

static void configure(png_reader *reader)
{
    png_structp png = reader->png;
    png_set_read_fn(png, reader, take_bytes);
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX); /* our own check words it better */
    /* Text and profiles are skipped unread, as they may inflate to any size. */
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_set_chunk_malloc_max(png, 0);                              /* so none is too long */
    png_set_crc_action(png, PNG_CRC_QUIET_USE, PNG_CRC_QUIET_USE); /* see cvd_png_check_sums */
    /* Some writers state a smaller window than they use. */
    png_set_option(png, PNG_MAXIMUM_INFLATE_WINDOW, PNG_OPTION_ON);
}

static cvd_status decode(png_reader *reader, cvd_image *out, bool with_pixels)
{
    if (!reader->info)
        return cvd_fail(reader->err, CVD_ENOMEM, "out of host memory for the image");
    if (setjmp(png_jmpbuf(reader->png)))
        return CVD_EINVAL;
    configure(reader);
    png_read_info(reader->png, reader->info);
    CVD_TRY(cvd_image_begin(out, png_get_image_width(reader->png, reader->info),
                            png_get_image_height(reader->png, reader->info), with_pixels,
                            reader->err));
    CVD_TRY(cvd_png_find_orientation(reader->file, &out->orientation, reader->err));
    if (!with_pixels)
        return CVD_OK;
    const uint64_t raw_bytes = count_raw_bytes(reader->png, reader->info);
    const bool uses_palette =
        png_get_color_type(reader->png, reader->info) == PNG_COLOR_TYPE_PALETTE;
    read_rows(reader, out);
    return cvd_png_check_sums(reader->file, raw_bytes, uses_palette, reader->err);
}

cvd_status cvd_png_read(cvd_image *out, const uint8_t *bytes, size_t length, bool with_pixels,
                        cvd_error *err)
{
    png_reader reader = {.file = {bytes, length}, .allowance = length, .err = err};
    reader.png = png_create_read_struct(PNG_LIBPNG_VER_STRING, &reader, on_error, on_warning);
    reader.info = reader.png ? png_create_info_struct(reader.png) : NULL;
    const cvd_status status = decode(&reader, out, with_pixels);
    png_destroy_read_struct(&reader.png, &reader.info, NULL);
    return status;
}
