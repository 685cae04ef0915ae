/* The places of a max pool's results. They are found one axis at a time, from the last, which gives
 * the first of equal elements in row-major order. */
#include "graph/build/indexing/indices.h"

/* The place that each tap of each window reads. A tap in the padding repeats the first other. */
static cvd_array *window_places(cvd_builder *b, const cvd_sliding_window *window, int64_t outputs,
                                int64_t extent)
{
    const cvd_array like = {.shape = {2, {outputs, window->size}}, .type = CVD_TYPE_INT64};
    cvd_array *places = cvd_build_blank(b, &like);
    for (int64_t i = 0; places && i < cvd_array_count(places); i++) {
        const int64_t start = i / window->size * window->stride - window->before;
        const int64_t first =
            start + cvd_ceil_div(cvd_max(-start, 0), window->dilation) * window->dilation;
        const int64_t at = start + i % window->size * window->dilation;
        cvd_array_put(b, places, i,
                      cvd_whole_number(at >= 0 && at < extent ? at : cvd_min(first, extent - 1)));
    }
    return places;
}

/* The place along the axis of each window's largest element. */
static cvd_array *best_places(cvd_builder *b, cvd_array *x, int axis, cvd_array *places)
{
    cvd_array *taps = cvd_build_take(b, x, places, axis);
    cvd_array *best = cvd_build_reduce(b, CVD_FOLD_ARGMAX, taps, 1U << (axis + 1));
    for (int i = axis + 1; i < x->shape.rank; i++)
        places = cvd_build_unsqueeze(b, places, 2);
    places = cvd_build_gather(b, cvd_build_broadcast(b, places, taps), best, axis + 1);
    return cvd_build_squeeze(b, places, 1U << (axis + 1));
}

cvd_array *cvd_build_pool_indices(cvd_builder *b, cvd_array *x, const cvd_array *pooled,
                                  const cvd_sliding_window *windows, bool column_major)
{
    if (!x || !pooled || !cvd_builder_keeps_rows(b, x, ~0U))
        return NULL;
    const cvd_shape shape = x->shape;
    cvd_array *indices = NULL;
    for (int axis = shape.rank - 1; x && axis >= 2; axis--) {
        cvd_array *best = best_places(
            b, x, axis,
            window_places(b, &windows[axis - 2], pooled->shape.dims[axis], shape.dims[axis]));
        const int64_t stride = column_major ? cvd_shape_product(&shape, 2, axis)
                                            : cvd_shape_product(&shape, axis + 1, shape.rank);
        cvd_array *along =
            stride == 1 ? best
                        : cvd_build_binary(b, CVD_FN_MUL, best, cvd_build_integer(b, stride));
        indices = indices ? cvd_build_binary(b, CVD_FN_ADD,
                                             cvd_build_gather(b, indices, best, axis), along)
                          : along;
        x = cvd_build_gather(b, x, best, axis);
    }
    cvd_shape maps = shape;
    for (int axis = 2; axis < maps.rank; axis++)
        maps.dims[axis] = 1;
    cvd_array *starts = cvd_build_range(b, 0, (double)cvd_shape_product(&shape, 2, shape.rank),
                                        cvd_shape_elements(&maps), CVD_TYPE_INT64);
    return cvd_build_binary(b, CVD_FN_ADD, indices,
                            cvd_build_reshape(b, starts, &maps, CVD_NO_BATCH));
}
