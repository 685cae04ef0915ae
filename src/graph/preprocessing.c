#include "graph/preprocessing.h"

const char *const cvd_resize_names[] = {"stretch", "crop", "pad", "none"};
const char *const cvd_interpolation_names[] = {"bilinear", "bicubic", "lanczos"};
const char *const cvd_pad_align_names[] = {"center", "corner"};
const char *const cvd_channel_order_names[] = {"rgb", "bgr"};

const cvd_preprocessing cvd_default_preprocessing = {
    .crop_fraction = 0.875, .scale = 1.0 / 255, .std = {1, 1, 1}};

static bool is_grey_or_colour(int64_t channels)
{
    return channels == 1 || channels == CVD_COLOURS;
}

bool cvd_frame_of(const cvd_shape *shape, const cvd_preprocessing *rule, cvd_frame *out)
{
    const int64_t *dims = shape->dims;
    if (shape->rank != 4)
        return false;
    const bool may_be_last =
        (rule->channels_last || !rule->channels_first) && is_grey_or_colour(dims[3]);
    if (!rule->channels_last && is_grey_or_colour(dims[1]))
        *out = (cvd_frame){(int)dims[1], (int)dims[2], (int)dims[3], false};
    else if (may_be_last)
        *out = (cvd_frame){(int)dims[3], (int)dims[1], (int)dims[2], true};
    else
        return false;
    return true;
}
