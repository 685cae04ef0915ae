#include "formats/image/image.h"

#include "formats/image/orientation.h"
#include "graph/preprocessing.h"

#include <setjmp.h>
#include <stdio.h> /* jpeglib.h needs FILE */

#include <jpeglib.h>

#include <jerror.h>

/* Encoders write about 10 scans. Each costs a pass over the image, however few bytes it has. */
enum { MOST_SCANS = 100 };

typedef struct {
    struct jpeg_decompress_struct jpeg; /* first, so that callbacks can find the rest */
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
    bool with_pixels;
    bool ran_out;  /* of bytes, after which libjpeg makes up an end marker */
    cvd_text exif; /* its segments, joined */
    cvd_byte_span xmp;
    cvd_error *err;
} jpeg_reader;

static cvd_status cut_off(cvd_error *err)
{
    return cvd_fail(err, CVD_EINVAL, "the JPEG file is cut off");
}

static void on_error(j_common_ptr common)
{
    jpeg_reader *reader = (jpeg_reader *)common;
    char cause[JMSG_LENGTH_MAX];
    common->err->format_message(common, cause);
    if (reader->ran_out)
        cut_off(reader->err);
    else if (common->err->msg_code == JERR_OUT_OF_MEMORY)
        cvd_error_set(reader->err, CVD_ENOMEM, "out of host memory for the image");
    else
        cvd_error_set(reader->err, CVD_EINVAL, "cannot read the JPEG file: %s", cause);
    longjmp(reader->escape, 1);
}

/* libjpeg paints lost data grey and only warns, which would give a confident wrong answer. */
static void on_message(j_common_ptr common, int level)
{
    if (level >= 0)
        return;
    switch (common->err->msg_code) {
    case JWRN_JPEG_EOF: /* if more than the end marker is missing, another warning follows */
        ((jpeg_reader *)common)->ran_out = true;
        break;
    case JWRN_EXTRANEOUS_DATA: /* quirks of cameras and editors, which leave the pixels whole */
    case JWRN_JFIF_MAJOR:
    case JWRN_ADOBE_XFORM:
    case JWRN_NOT_SEQUENTIAL:
        break;
    default:
        on_error(common);
    }
}

static void on_progress(j_common_ptr common)
{
    jpeg_reader *reader = (jpeg_reader *)common;
    if (reader->jpeg.input_scan_number <= MOST_SCANS)
        return;
    cvd_error_set(reader->err, CVD_EINVAL, "the JPEG file is over the limit of %d scans",
                  MOST_SCANS);
    longjmp(reader->escape, 1);
}

/* Reads an APP1 segment in place, as the whole file is in memory. jpeg_save_markers would walk its
 * list of all earlier segments for each one. */
static boolean on_metadata(j_decompress_ptr jpeg)
{
    static const char exif_mark[] = "Exif\0", xmp_mark[] = "http://ns.adobe.com/xap/1.0/";
    enum { LENGTH_BYTES = 2 }; /* which count themselves */
    jpeg_reader *reader = (jpeg_reader *)jpeg;
    const uint8_t *start = jpeg->src->next_input_byte;
    const size_t left = jpeg->src->bytes_in_buffer;
    const size_t stated = left < LENGTH_BYTES ? 0 : (size_t)start[0] << 8 | start[1];
    const size_t length = stated < LENGTH_BYTES ? LENGTH_BYTES : stated;
    if (length > left) {
        cut_off(reader->err);
        longjmp(reader->escape, 1);
    }
    cvd_byte_span segment = {start + LENGTH_BYTES, length - LENGTH_BYTES};
    if (cvd_span_skip(&segment, exif_mark, sizeof exif_mark))
        cvd_text_append(&reader->exif, segment.data, segment.length);
    else if (cvd_span_skip(&segment, xmp_mark, sizeof xmp_mark))
        reader->xmp = segment;
    jpeg->src->skip_input_data(jpeg, (long)length);
    return TRUE;
}

/* Converts CMYK. Files follow Photoshop, in which 255 means no ink. */
static void cmyk_to_rgb(uint8_t *rgb, const uint8_t *inks, int width)
{
    for (int x = 0; x < width; x++, inks += 4)
        for (int c = 0; c < CVD_COLOURS; c++)
            *rgb++ = (uint8_t)((inks[c] * inks[3] + UINT8_MAX / 2) / UINT8_MAX);
}

static void read_rows(struct jpeg_decompress_struct *jpeg, cvd_image *image)
{
    const bool has_inks = jpeg->out_color_space == JCS_CMYK;
    JSAMPARRAY inks =
        jpeg->mem->alloc_sarray((j_common_ptr)jpeg, JPOOL_IMAGE, jpeg->output_width * 4, 1);
    for (size_t y = 0; y < jpeg->output_height; y++) {
        JSAMPROW row = image->pixels + y * jpeg->output_width * CVD_COLOURS;
        jpeg_read_scanlines(jpeg, has_inks ? inks : &row, 1);
        if (has_inks)
            cmyk_to_rgb(row, inks[0], image->width);
    }
}

static cvd_status decode(jpeg_reader *reader, cvd_image *out, const uint8_t *bytes, size_t length)
{
    struct jpeg_decompress_struct *jpeg = &reader->jpeg;
    if (setjmp(reader->escape))
        return reader->err->status;
    jpeg_create_decompress(jpeg);
    jpeg->progress = &reader->progress;
    jpeg_mem_src(jpeg, bytes, length);
    jpeg_set_marker_processor(jpeg, JPEG_APP0 + 1, on_metadata);
    jpeg_read_header(jpeg, TRUE);
    CVD_TRY(cvd_image_begin(out, jpeg->image_width, jpeg->image_height, reader->with_pixels,
                            reader->err));
    if (reader->exif.failed)
        return cvd_fail(reader->err, CVD_ENOMEM, "out of host memory for the image");
    out->orientation = cvd_find_orientation(cvd_span_of_text(&reader->exif), reader->xmp);
    if (!reader->with_pixels)
        return CVD_OK;
    jpeg->out_color_space = jpeg->num_components == 4 ? JCS_CMYK : JCS_RGB;
    /* For these kinds of file, libjpeg cannot tell a lost end marker from lost data. */
    const bool needs_end = jpeg_has_multiple_scans(jpeg) || jpeg->arith_code;
    jpeg_start_decompress(jpeg);
    read_rows(jpeg, out);
    return reader->ran_out && needs_end ? cut_off(reader->err) : CVD_OK;
}

cvd_status cvd_jpeg_read(cvd_image *out, const uint8_t *bytes, size_t length, bool with_pixels,
                         cvd_error *err)
{
    jpeg_reader reader = {
        .progress.progress_monitor = on_progress, .with_pixels = with_pixels, .err = err};
    reader.jpeg.err = jpeg_std_error(&reader.errors);
    reader.errors.error_exit = on_error;
    reader.errors.emit_message = on_message;
    const cvd_status status = decode(&reader, out, bytes, length);
    jpeg_destroy_decompress(&reader.jpeg);
    cvd_text_free(&reader.exif);
    return status;
}
