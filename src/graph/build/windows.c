/* Convolutions and pools with any number of spatial axes. Every convolution, transposed or not,
 * becomes a 2-D or a 3-D one, so all of them get the tuned kernels. */
#include "graph/build/internal.h"

#include <assert.h>
#include <inttypes.h>

static const cvd_sliding_window unit_window = {.size = 1, .stride = 1, .dilation = 1};

/* 0 if the window never fits. */
static int64_t window_outputs(const cvd_sliding_window *window, int64_t extent)
{
    assert(window->stride > 0);
    const int64_t room = extent + window->before + window->after - cvd_window_span(window);
    return room < 0 ? 0 : room / window->stride + 1;
}

static bool windows_fit(cvd_builder *b, const cvd_array *x, const cvd_sliding_window *windows)
{
    for (int axis = 2; axis < x->shape.rank; axis++)
        if (window_outputs(&windows[axis - 2], x->shape.dims[axis]) == 0)
            (void)cvd_build_fail(b, "a window of %" PRId64 " does not fit axis %d of shape %s",
                                 cvd_window_span(&windows[axis - 2]), axis,
                                 cvd_shape_format(&x->shape).text);
    return !b->failed;
}

/* A batched tensor holds one image for each row, so a row's frames or windows are stacked in it. */
static bool stacks_images(const cvd_builder *b, const cvd_array *x)
{
    return b->graph->batched && x->shape.rank == 4 && x->shape.dims[0] > 1;
}

/* Puts enough zeros below each image that no window reaches the next, and makes its height a
 * multiple of the stride. */
static cvd_array *separate_images(cvd_builder *b, cvd_array *x, const cvd_sliding_window *window)
{
    const int64_t height = x->shape.dims[2];
    const int64_t strides =
        cvd_ceil_div(height + cvd_max(window->before, window->after), window->stride);
    cvd_table *table =
        cvd_builder_table(b, cvd_max(strides, window_outputs(window, height)) * window->stride, 1);
    for (int64_t i = 0; table && i < table->size; i++)
        table->taps[i] = (cvd_tap){i < height ? (float)i : -1, 1};
    return cvd_build_resample(b, x, 2, table);
}

static void set_window(cvd_operation *operation, const cvd_sliding_window *const pair[2])
{
    cvd_window *both = cvd_operation_window(operation);
    for (int i = 0; i < 2; i++) {
        both->size[i] = (int)pair[i]->size;
        both->stride[i] = (int)pair[i]->stride;
        both->dilation[i] = (int)pair[i]->dilation;
        both->pad_before[i] = (int)cvd_min(pair[i]->before, INT32_MAX);
        both->pad_after[i] = (int)cvd_min(pair[i]->after, INT32_MAX);
    }
}

static bool is_unit(const cvd_sliding_window *window)
{
    return window->size == 1 && window->stride == 1 && !window->before && !window->after;
}

/* Whether the windows of a volume reach beyond its lines. */
static bool needs_depth(const cvd_array *x, const cvd_sliding_window *windows)
{
    return x->shape.rank == 5 && !(is_unit(&windows[0]) && is_unit(&windows[1]));
}

/* Adds a conv3d or a pool3d over [N, C, D, H, W]. */
static cvd_array *add_volume_layer(cvd_builder *b, cvd_operation operation, cvd_array *x,
                                   const cvd_sliding_window *windows)
{
    const bool convolves = operation.op == CVD_OP_CONV3D;
    set_window(&operation, (const cvd_sliding_window *[]){&windows[1], &windows[2]});
    *(convolves ? &operation.conv.depth : &operation.pool.depth) =
        (cvd_depth){.planes = (int)x->shape.dims[2],
                    .height = (int)x->shape.dims[3],
                    .size = (int)windows->size,
                    .stride = (int)windows->stride,
                    .dilation = (int)windows->dilation,
                    .pad_before = (int)cvd_min(windows->before, INT32_MAX),
                    .pad_after = (int)cvd_min(windows->after, INT32_MAX)};
    cvd_array like = *x;
    like.shape.dims[1] = convolves ? operation.conv.filters : x->shape.dims[1];
    for (int axis = 2; axis < 5; axis++)
        like.shape.dims[axis] = window_outputs(&windows[axis - 2], x->shape.dims[axis]);
    if (!cvd_builder_admits(b, &like.shape))
        return NULL;
    const cvd_place place = cvd_place_by_axis(b, &like, 1);
    return cvd_build_layer(b, &operation, cvd_build_store_image(b, x), NULL, &place.array);
}

/* Adds a convolution or a pool over the last two axes of an image. For any other rank it works on
 * the last axis alone, and the other spatial axes are folded into the height. */
static cvd_array *add_window_layer(cvd_builder *b, cvd_operation operation, cvd_array *x,
                                   const cvd_sliding_window *windows)
{
    const int last = x->shape.rank - 1;
    const bool is_image = x->shape.rank == 4;
    const cvd_sliding_window *pair[2] = {is_image ? &windows[0] : &unit_window, &windows[last - 2]};
    set_window(&operation, pair);
    cvd_array like = *x;
    like.shape.dims[1] = operation.op == CVD_OP_CONV ? operation.conv.filters : x->shape.dims[1];
    like.shape.dims[last] = window_outputs(pair[1], x->shape.dims[last]);
    if (is_image)
        like.shape.dims[2] = window_outputs(pair[0], x->shape.dims[2]);
    if (!cvd_builder_admits(b, &like.shape))
        return NULL;
    cvd_place place = cvd_place_by_axis(b, &like, 1);
    if (stacks_images(b, x)) {
        if (!(x = separate_images(b, x, pair[0])))
            return NULL;
        place.array.steps[0].pixels =
            (int)(x->shape.dims[2] / pair[0]->stride * like.shape.dims[3]);
    }
    return cvd_build_layer(b, &operation, cvd_build_store_image(b, x), NULL, &place.array);
}

/* Moves the window's taps along one axis into the channels, as [channel][tap]. */
static cvd_array *unfold(cvd_builder *b, cvd_array *x, int axis, const cvd_sliding_window *window)
{
    const int64_t extent = x->shape.dims[axis], outputs = window_outputs(window, extent);
    assert(outputs > 0);
    cvd_table *table = cvd_builder_table(b, window->size * outputs, 1);
    for (int64_t i = 0; table && i < table->size; i++) {
        const int64_t at =
            i % outputs * window->stride - window->before + i / outputs * window->dilation;
        table->taps[i] = (cvd_tap){at >= 0 && at < extent ? (float)at : -1, 1};
    }
    cvd_shape shape = x->shape;
    cvd_array *taps = cvd_build_unsqueeze(b, cvd_build_resample(b, x, axis, table), axis);
    if (!taps)
        return NULL;
    cvd_shape split = taps->shape;
    split.dims[axis] = window->size;
    split.dims[axis + 1] = shape.dims[axis] = outputs;
    shape.dims[1] *= window->size;
    taps = cvd_build_move_axis(b, cvd_build_reshape(b, taps, &split, x->batch), axis, 2);
    return cvd_build_reshape(b, taps, &shape, x->batch);
}

static bool weights_are_usable(cvd_builder *b, const cvd_array *x, const cvd_array *weights,
                               const cvd_array *bias, int64_t groups, bool transposed)
{
    const int64_t *dims = weights->shape.dims, channels = x->shape.dims[1];
    if (!cvd_array_is_constant(weights) || !cvd_array_is_constant(bias))
        (void)cvd_build_fail(b, "its weights and bias must be constants, not computed or sent");
    else if (cvd_array_is_batched(weights) || cvd_array_is_batched(bias) || x->batch.axis > 0)
        (void)cvd_build_fail_batch(b);
    else if (groups < 1 || cvd_array_count(weights) == 0 || dims[0] % groups != 0 ||
             channels != (transposed ? dims[0] : dims[1] * groups))
        (void)cvd_build_fail(b, "weights %s in %" PRId64 " groups do not suit input %s",
                             cvd_shape_format(&weights->shape).text, groups,
                             cvd_shape_format(&x->shape).text);
    else if (cvd_array_count(bias) != (transposed ? dims[1] * groups : dims[0]))
        (void)cvd_build_fail(b, "bias %s does not suit weights %s",
                             cvd_shape_format(&bias->shape).text,
                             cvd_shape_format(&weights->shape).text);
    return !b->failed;
}

/* Exports from TensorFlow pad before a strided convolution, which can do that itself. */
static cvd_array *take_over_padding(cvd_array *x, cvd_sliding_window *windows)
{
    while (x->padding.x && x->padding.axis >= 2) {
        cvd_sliding_window *window = &windows[x->padding.axis - 2];
        if (window->before + x->padding.before > window->size ||
            window->after + x->padding.after > window->size)
            break;
        window->before += x->padding.before;
        window->after += x->padding.after;
        x = x->padding.x;
    }
    return x;
}

cvd_array *cvd_build_conv(cvd_builder *b, cvd_array *x, cvd_array *weights, cvd_array *bias,
                          int64_t groups, const cvd_sliding_window *windows)
{
    if (!x || !weights || !bias || !weights_are_usable(b, x, weights, bias, groups, false) ||
        !windows_fit(b, x, windows) || !cvd_builder_spend(b, cvd_array_count(weights)))
        return NULL;
    const int rank = x->shape.rank;
    cvd_sliding_window padded[CVD_MAX_RANK] = {{0}};
    for (int i = 0; i < rank - 2; i++)
        padded[i] = windows[i];
    x = take_over_padding(x, padded);
    const bool deep = needs_depth(x, padded);
    for (int axis = 2; x && rank > 5 && axis < rank - 1; axis++)
        x = unfold(b, x, axis, &padded[axis - 2]);
    const cvd_operation conv = {
        .op = deep ? CVD_OP_CONV3D : CVD_OP_CONV,
        .conv = {.filters = (int)weights->shape.dims[0], .groups = (int)groups}};
    cvd_builder_expect_filters(b, weights);
    cvd_array *result = x ? (deep ? add_volume_layer : add_window_layer)(b, conv, x, padded) : NULL;
    return cvd_builder_read_filters(b, weights, result) &&
                   cvd_array_read(b, bias, cvd_builder_producer(b, result)->bias)
               ? result
               : NULL;
}

/* A transposed convolution of stride s is s ordinary ones, each making every s-th output. This
 * gives their filters, [K * phases, C / groups, taps...], from weights [C, K / groups, size...]. */
static cvd_array *phase_filters(cvd_builder *b, cvd_array *weights, int64_t groups,
                                const cvd_sliding_window *windows, const cvd_sliding_window *plain)
{
    const int axes = weights->shape.rank - 2;
    const int64_t *dims = weights->shape.dims, channels = dims[0] / groups,
                  filters = dims[1] * groups;
    cvd_shape shape = weights->shape;
    const cvd_shape grouped = {
        4, {groups, channels, dims[1], cvd_array_count(weights) / dims[0] / dims[1]}};
    shape.dims[0] = filters;
    shape.dims[1] = channels;
    cvd_array *w =
        cvd_build_move_axis(b, cvd_build_reshape(b, weights, &grouped, CVD_NO_BATCH), 2, 1);
    w = cvd_build_reshape(b, w, &shape, CVD_NO_BATCH);

    cvd_shape split = {2 + 2 * axes, {filters, channels}};
    int order[CVD_MAX_RANK] = {0};
    order[1 + axes] = 1;
    for (int i = 0; w && i < axes; i++) {
        const int64_t stride = windows[i].stride, taps = plain[i].size;
        assert(taps > 0);
        cvd_table *table = cvd_builder_table(b, stride * taps, 1);
        for (int64_t row = 0; table && row < table->size; row++) {
            const int64_t at = (taps - 1 - row % taps) * stride + row / taps,
                          tap = at / windows[i].dilation;
            const bool exists = at % windows[i].dilation == 0 && tap < windows[i].size;
            table->taps[row] = (cvd_tap){exists ? (float)tap : -1, 1};
        }
        w = cvd_build_resample(b, w, 2 + i, table);
        split.dims[2 + 2 * i] = stride;
        split.dims[3 + 2 * i] = shape.dims[2 + i] = taps;
        shape.dims[0] *= w ? stride : 1;
        order[1 + i] = 2 + 2 * i;
        order[2 + axes + i] = 3 + 2 * i;
    }
    w = cvd_build_transpose(b, cvd_build_reshape(b, w, &split, CVD_NO_BATCH), order);
    return cvd_build_reshape(b, w, &shape, CVD_NO_BATCH);
}

/* [N, K * phases, size...] to [N, K, size * stride...]. */
static cvd_array *interleave_phases(cvd_builder *b, cvd_array *y, int64_t filters,
                                    const cvd_sliding_window *windows)
{
    if (!y)
        return NULL;
    const int axes = y->shape.rank - 2;
    cvd_shape split = {2 + 2 * axes, {y->shape.dims[0], filters}}, shape = y->shape;
    int order[CVD_MAX_RANK] = {0, 1};
    shape.dims[1] = filters;
    for (int i = 0; i < axes; i++) {
        split.dims[2 + i] = windows[i].stride;
        split.dims[2 + axes + i] = y->shape.dims[2 + i];
        shape.dims[2 + i] *= windows[i].stride;
        order[2 + 2 * i] = 2 + axes + i;
        order[3 + 2 * i] = 2 + i;
    }
    cvd_array *phases = cvd_build_transpose(b, cvd_build_reshape(b, y, &split, y->batch), order);
    return cvd_build_reshape(b, phases, &shape, y->batch);
}

cvd_array *cvd_build_transposed_conv(cvd_builder *b, cvd_array *x, cvd_array *weights,
                                     cvd_array *bias, int64_t groups,
                                     const cvd_sliding_window *windows)
{
    enum { MOST_AXES = (CVD_MAX_RANK - 2) / 2 };
    if (!x || !weights || !bias || !weights_are_usable(b, x, weights, bias, groups, true))
        return NULL;
    const int axes = x->shape.rank - 2;
    if (axes > MOST_AXES)
        return cvd_build_fail(b, "it has %d spatial axes; the limit is %d", axes, MOST_AXES);
    cvd_sliding_window plain[MOST_AXES] = {{0}};
    int64_t firsts[MOST_AXES], sizes[MOST_AXES], phases = 1;
    for (int i = 0; i < axes; i++) {
        const cvd_sliding_window *window = &windows[i];
        const int64_t extent = x->shape.dims[2 + i], stride = window->stride;
        const int64_t taps = cvd_ceil_div(cvd_window_span(window), stride);
        const int64_t early = cvd_ceil_div(cvd_max(-window->before, 0), stride);
        sizes[i] = (extent - 1) * stride + cvd_window_span(window) - window->before - window->after;
        if (sizes[i] < 1)
            return cvd_build_fail(b, "its padding leaves nothing of axis %d", 2 + i);
        firsts[i] = window->before + early * stride;
        const int64_t needed = cvd_ceil_div(firsts[i] + sizes[i], stride);
        plain[i] =
            (cvd_sliding_window){taps, 1, 1, taps - 1 + early, cvd_max(needed - extent - early, 0)};
        phases *= stride;
    }
    const int64_t filters = cvd_array_count(bias);
    cvd_array *biases = cvd_build_reshape(b, bias, &(cvd_shape){2, {filters, 1}}, CVD_NO_BATCH);
    biases = cvd_build_expand(b, biases, &(cvd_shape){2, {filters, phases}}, CVD_NO_BATCH);
    cvd_array *y = cvd_build_conv(b, x, phase_filters(b, weights, groups, windows, plain), biases,
                                  groups, plain);
    y = interleave_phases(b, y, filters, windows);
    for (int i = 0; i < axes; i++)
        y = cvd_build_slice(b, y, 2 + i, firsts[i], sizes[i], 1);
    return y;
}

/* Pools one axis. `declared` is the padding after it that an average may count. */
static cvd_array *pool_axis(cvd_builder *b, cvd_array *x, int axis, cvd_pooling pooling,
                            const cvd_sliding_window *window, int64_t declared)
{
    const int64_t extent = x->shape.dims[axis];
    cvd_table *table = cvd_builder_table(b, window_outputs(window, extent), window->size);
    if (!table)
        return NULL;
    table->fold = pooling.op == CVD_OP_MAX_POOL ? CVD_FOLD_MAX : CVD_FOLD_SUM;
    for (int64_t row = 0; row < table->size; row++) {
        cvd_tap *taps = table->taps + row * window->size;
        int64_t pixels = 0, padded = 0;
        for (int64_t t = 0; t < window->size; t++) {
            const int64_t at = row * window->stride - window->before + t * window->dilation;
            padded += at < extent + declared;
            if (at >= 0 && at < extent)
                taps[pixels++].index = (float)at;
        }
        if (pixels == 0)
            return cvd_build_fail(b, "its padding leaves a window with no pixel in it");
        const int64_t divisor = table->fold == CVD_FOLD_MAX ? 1
                                : pooling.count_padding     ? padded
                                                            : pixels;
        for (int64_t t = 0; t < pixels; t++)
            taps[t].coefficient = 1 / (float)divisor;
    }
    return cvd_build_resample(b, x, axis, table);
}

cvd_array *cvd_build_pool(cvd_builder *b, cvd_array *x, cvd_pooling pooling,
                          const cvd_sliding_window *windows)
{
    if (!x || !cvd_builder_keeps_rows(b, x, ~1U))
        return NULL;
    const int axes = x->shape.rank - 2;
    cvd_sliding_window padded[CVD_MAX_RANK] = {{0}};
    bool overhangs = false;
    for (int i = 0; i < axes; i++) {
        const cvd_sliding_window *window = &windows[i];
        const int64_t end = window->before + x->shape.dims[2 + i];
        const int64_t next_start = window_outputs(window, x->shape.dims[2 + i]) * window->stride;
        const int64_t overhang = next_start + cvd_window_span(window) - end - window->after;
        padded[i] = *window;
        if (pooling.ceil && overhang < window->stride && next_start < end) {
            padded[i].after += overhang;
            overhangs = true;
        }
    }
    if (!windows_fit(b, x, padded))
        return NULL;
    const cvd_pool_mode mode = pooling.op == CVD_OP_MAX_POOL ? CVD_POOL_MAX
                               : pooling.count_padding       ? CVD_POOL_MEAN_WITH_PADDING
                                                             : CVD_POOL_MEAN;
    if (axes == 3 && !(overhangs && mode == CVD_POOL_MEAN_WITH_PADDING))
        return add_volume_layer(b, (cvd_operation){.op = CVD_OP_POOL3D, .pool.mode = mode}, x,
                                padded);
    if (axes <= 2 && !stacks_images(b, x) && !(overhangs && pooling.count_padding))
        return add_window_layer(
            b,
            (cvd_operation){.op = pooling.op,
                            .pool.count_padding =
                                pooling.count_padding && pooling.op == CVD_OP_AVG_POOL},
            x, padded);
    for (int i = 0; x && i < axes; i++)
        x = pool_axis(b, x, 2 + i, pooling, &padded[i], windows[i].after);
    return x;
}
