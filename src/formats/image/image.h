/* image.h: JPEG and PNG files as 8-bit RGB. Safe to call from any thread. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { CVD_MAX_IMAGE_PIXELS = 1 << 26, CVD_MAX_IMAGE_SIDE = 65500 /* libjpeg's own */ };

typedef struct {
    uint8_t *pixels; /* [height][width][3] as stored, before any rotation */
    int width, height;
    int orientation; /* EXIF's: 1 for upright, to 8 */
} cvd_image;

/* Both fill a zeroed image, which the caller frees, after a failure too. Alpha is dropped, and
 * colour profiles and gamma are ignored, as in the loaders that networks are trained with.
 * Without with_pixels they read only the size and orientation. */
cvd_status cvd_jpeg_read(cvd_image *out, const uint8_t *bytes, size_t length, bool with_pixels,
                         cvd_error *err);
cvd_status cvd_png_read(cvd_image *out, const uint8_t *bytes, size_t length, bool with_pixels,
                        cvd_error *err);

/* Checks the size against the limits, and only then reserves the pixels, if they are wanted. */
cvd_status cvd_image_begin(cvd_image *image, int64_t width, int64_t height, bool with_pixels,
                           cvd_error *err);
void cvd_image_free(cvd_image *image); /* accepts a zeroed one */

/* An image the right way up: pixel (x, y) is at origin + x * right + y * down. */
typedef struct {
    const uint8_t *origin;
    ptrdiff_t right, down;
    int width, height;
} cvd_upright;

cvd_upright cvd_image_upright(const cvd_image *image);
