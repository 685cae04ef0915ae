#include "formats/image/image.h"

#include "graph/preprocessing.h"

#include <inttypes.h>
#include <stdlib.h>

cvd_status cvd_image_begin(cvd_image *image, int64_t width, int64_t height, bool with_pixels,
                           cvd_error *err)
{
    if (width < 1 || height < 1)
        return cvd_fail(err, CVD_EINVAL, "the image has no pixels");
    if (width > CVD_MAX_IMAGE_SIDE || height > CVD_MAX_IMAGE_SIDE ||
        width * height > CVD_MAX_IMAGE_PIXELS)
        return cvd_fail(err, CVD_EINVAL,
                        "the image is %" PRId64 " x %" PRId64
                        ", over the limit of %d pixels in all or %d on a side",
                        width, height, CVD_MAX_IMAGE_PIXELS, CVD_MAX_IMAGE_SIDE);
    if (with_pixels && !(image->pixels = malloc((size_t)(width * height) * CVD_COLOURS)))
        return cvd_fail(err, CVD_ENOMEM, "out of host memory for the image");
    image->width = (int)width;
    image->height = (int)height;
    image->orientation = 1;
    return CVD_OK;
}

void cvd_image_free(cvd_image *image)
{
    free(image->pixels);
    *image = (cvd_image){0};
}

cvd_upright cvd_image_upright(const cvd_image *image)
{
    static const struct {
        bool from_right, from_bottom, transposed;
    } turns[] = {
        [2] = {true, false, false}, [3] = {true, true, false}, [4] = {false, true, false},
        [5] = {false, false, true}, [6] = {false, true, true}, [7] = {true, true, true},
        [8] = {true, false, true},
    };
    cvd_upright view = {image->pixels, CVD_COLOURS, (ptrdiff_t)image->width * CVD_COLOURS,
                        image->width, image->height};
    if (turns[image->orientation].from_right) {
        view.origin += (view.width - 1) * view.right;
        view.right = -view.right;
    }
    if (turns[image->orientation].from_bottom) {
        view.origin += (view.height - 1) * view.down;
        view.down = -view.down;
    }
    if (turns[image->orientation].transposed)
        return (cvd_upright){view.origin, view.down, view.right, view.height, view.width};
    return view;
}
