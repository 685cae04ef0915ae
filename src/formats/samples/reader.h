/* reader.h: what the files behind sample.h share. */
#pragma once

#include "formats/samples/npy.h"
#include "formats/samples/sample.h"

/* The input that a file is read for. */
typedef struct {
    const cvd_port *port;
    const cvd_shape *shape, *tensor; /* as callers see it, and as the graph stores it */
    int64_t most_items, item_elements;
    bool is_picture;
    cvd_frame frame; /* if it is a picture */
} cvd_sample_target;

cvd_sample_target cvd_sample_target_of(const cvd_graph *graph, int input, int64_t most_items);
cvd_status cvd_sample_reserve(cvd_sample *out, const cvd_sample_target *to, int64_t items,
                              cvd_error *err);
/* pixels is [height][width][channels]. */
void cvd_sample_normalise(float *out, const uint8_t *pixels, bool reversed,
                          const cvd_sample_target *to);

bool cvd_sample_is(const void *bytes, size_t length, const char *format);
cvd_status cvd_sample_refuse(const void *bytes, size_t length, cvd_error *err);
cvd_status cvd_sample_decode(cvd_image *out, const void *bytes, size_t length, bool with_pixels,
                             cvd_error *err);

/* Whether the array holds items of the input, with a picture's channels either first or last.
 * If so, *out is a view of it in the input's layout, which cvd_sample_take_items converts. */
bool cvd_npy_as_items(cvd_npy *out, const cvd_npy *array, const cvd_sample_target *to);
cvd_status cvd_sample_take_items(cvd_sample *out, const cvd_sample_target *to, const cvd_npy *array,
                                 cvd_error *err);
/* Whether it is one picture with 1, 3 or 4 channels. If so, *out is [1, H, W, C]. */
bool cvd_npy_as_picture(cvd_npy *out, const cvd_npy *array);
/* Fills the sample, or else the image if the array is a picture that must still be resized. */
cvd_status cvd_sample_take_array(cvd_sample *out, cvd_image *image, const cvd_sample_target *to,
                                 const cvd_npy *array, cvd_error *err);
