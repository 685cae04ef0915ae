/* sample.h: a JPEG, PNG or .npy file as the numbers that one of a network's inputs takes.
 * Safe to call from any thread. */
#pragma once

#include "formats/image/resize.h"
#include "graph/model.h"

typedef struct {
    float *values;     /* dense, in the input's own layout */
    int64_t *integers; /* the same exactly, if floats cannot hold the input's type; else NULL */
    int64_t items;     /* along the input's first axis */

    /* What was done to get them. */
    const char *format; /* "jpeg", "png" or "npy" */
    bool normalised;    /* they were pixels, so channel order, scale, mean and std were applied */
    bool fitted;        /* they were a picture, which the fields below describe */
    int width, height, orientation; /* the size is the upright one */
    cvd_fitting fitting;
} cvd_sample;

/* The type in which samples for that input go to a device, and a sample's elements in that type. */
static inline cvd_type cvd_sample_type(const cvd_port *input)
{
    return cvd_type_storage(input->type) == CVD_STORED_INT64 ? CVD_TYPE_INT64 : CVD_TYPE_FLOAT;
}

static inline const void *cvd_sample_data(const cvd_sample *sample)
{
    return sample->integers ? (const void *)sample->integers : sample->values;
}

/* "jpeg", "png" or "npy", judged by the first bytes; NULL for anything else. */
const char *cvd_sample_format(const void *bytes, size_t length);

/* Fills a zeroed sample, which the caller frees, after a failure too. A file of more than
 * most_items is refused before it is converted. CVD_EINVAL is the file's fault. */
cvd_status cvd_sample_read(cvd_sample *out, const cvd_graph *graph, int input, int64_t most_items,
                           const void *bytes, size_t length, cvd_error *err);
void cvd_sample_free(cvd_sample *sample); /* frees the elements alone */

/* Reads only the header. A picture, or a faulty file, counts as one item. */
int64_t cvd_sample_count_items(const cvd_graph *graph, int input, const void *bytes, size_t length);

/* As cvd_sample_read, but it converts only one of those items. */
cvd_status cvd_sample_read_item(cvd_sample *out, const cvd_graph *graph, int input, int64_t item,
                                const void *bytes, size_t length, cvd_error *err);

/* Of the shapes from `first` on, the one that suits a file for that input best: an array's own, or
 * for a picture the one with the nearest proportions and size. Inputs that are `settled` keep the
 * shapes that they have in `present`, which also wins a tie. Only the file's header is read. */
const cvd_model *cvd_sample_choose_shape(const cvd_model *first, const cvd_model *present,
                                         const bool *settled, int input, const void *bytes,
                                         size_t length);

/* The input's shape for that file and its number of items, in a model whose requests choose their
 * sizes. Only the file's header is read. A faulty file gives the first shape, and its error when it
 * is read. */
cvd_status cvd_sample_own_size(cvd_shape *out, int64_t *items, const cvd_open_axes *open, int input,
                               const void *bytes, size_t length, cvd_error *err);
