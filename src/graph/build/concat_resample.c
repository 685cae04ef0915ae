/* Arrays put together along one axis: from a table of taps, or from several parts. */
#include "graph/build/internal.h"

#include <inttypes.h>
#include <string.h>

cvd_table *cvd_builder_table(cvd_builder *b, int64_t size, int64_t taps_each)
{
    if (size < 0 || size > CVD_MOST_TABLE_INDEX ||
        taps_each > CVD_MOST_TABLE_INDEX / cvd_max(size, 1))
        return cvd_build_fail(b,
                              "it makes an axis of %" PRId64 " from %" PRId64
                              " elements each; the limit is %d in all",
                              size, taps_each, CVD_MOST_TABLE_INDEX);
    if (!cvd_builder_spend(b, 2 * size * taps_each))
        return NULL;
    cvd_table *table = cvd_builder_alloc(b, 1, sizeof *table);
    cvd_tap *taps = cvd_builder_alloc(b, size * taps_each, sizeof *taps);
    if (!table || !taps)
        return NULL;
    *table = (cvd_table){.size = size, .taps_each = taps_each, .taps = taps};
    return table;
}

/* The one element that a row copies, or -1 if it does anything else. */
static int64_t copied_index(const cvd_table *table, int64_t row)
{
    int64_t index = -1, used = 0;
    for (int64_t t = 0; t < table->taps_each; t++) {
        const cvd_tap tap = table->taps[row * table->taps_each + t];
        used += tap.coefficient != 0;
        index = tap.coefficient == 1 ? (int64_t)tap.index : index;
    }
    return used == 1 ? index : -1;
}

/* Whether the table copies evenly spaced elements, and so is a slice. */
static bool is_slice(const cvd_table *table, int64_t *first, int64_t *step)
{
    *first = table->size > 0 ? copied_index(table, 0) : 0;
    *step = table->size > 1 ? copied_index(table, 1) - *first : 1;
    for (int64_t row = 0; row < table->size; row++)
        if (copied_index(table, row) < 0 || copied_index(table, row) != *first + row * *step)
            return false;
    return true;
}

static cvd_padded as_padding(cvd_array *x, int axis, const cvd_table *table)
{
    const int64_t extent = x->shape.dims[axis];
    cvd_padded padding = {.x = x, .axis = axis};
    while (padding.before < table->size && table->taps[padding.before].index < 0)
        padding.before++;
    padding.after = table->size - padding.before - extent;
    bool pads = table->taps_each == 1 && table->fill == 0 && padding.after >= 0;
    for (int64_t row = padding.before; pads && row < table->size; row++) {
        const int64_t at = row - padding.before;
        pads = at < extent ? copied_index(table, row) == at : table->taps[row].index < 0;
    }
    return pads && table->fold == CVD_FOLD_SUM ? padding : (cvd_padded){0};
}

static cvd_array *resample_constant(cvd_builder *b, const cvd_array *x, int axis,
                                    const cvd_table *table, const cvd_array *like)
{
    const cvd_function times = {.kind = CVD_FN_MUL};
    const cvd_function fold = {.kind = table->fold == CVD_FOLD_MAX ? CVD_FN_MAX : CVD_FN_ADD};
    const bool integer = cvd_type_is_integer(x->type);
    const int64_t count = cvd_array_count(like);
    int64_t inner = 1;
    for (int i = axis + 1; i < x->shape.rank; i++)
        inner *= x->shape.dims[i];
    cvd_array *result =
        cvd_builder_spend(b, count * (table->taps_each - 1)) ? cvd_build_blank(b, like) : NULL;
    for (int64_t i = 0; result && i < count; i++) {
        const int64_t outer = i / inner / table->size;
        const cvd_tap *tap = table->taps + i / inner % table->size * table->taps_each;
        cvd_number all = {0};
        for (int64_t t = 0, taken = 0; t < table->taps_each; t++, tap++) {
            if (tap->coefficient == 0)
                continue;
            cvd_number term = {.value = table->fill};
            if (tap->index >= 0)
                term = cvd_array_at(x, (outer * x->shape.dims[axis] + (int64_t)tap->index) * inner +
                                           i % inner);
            term =
                cvd_number_apply(b, times, integer, term, (cvd_number){.value = tap->coefficient});
            all = taken++ ? cvd_number_apply(b, fold, integer, all, term) : term;
        }
        cvd_array_put(b, result, i, all);
    }
    return b->failed ? NULL : result;
}

cvd_array *cvd_build_resample(cvd_builder *b, cvd_array *x, int axis, const cvd_table *table)
{
    if (!x || !table)
        return NULL;
    if (cvd_is_batch_axis(x, axis))
        return cvd_build_fail_batch(b);
    const int64_t extent = x->shape.dims[axis];
    if (extent == 0 || extent > CVD_MOST_TABLE_INDEX)
        return cvd_build_fail(b, "axis %d of shape %s must have 1 to %d elements", axis,
                              cvd_shape_format(&x->shape).text, CVD_MOST_TABLE_INDEX);
    cvd_array loops = *x;
    loops.shape.dims[axis] = table->size;
    if (!cvd_builder_admits(b, &loops.shape))
        return NULL;
    int64_t first, step;
    if (is_slice(table, &first, &step))
        return cvd_build_slice(b, x, axis, first, table->size, step);
    if (cvd_array_is_constant(x))
        return resample_constant(b, x, axis, table, &loops);

    const size_t tap_count = (size_t)(table->size * table->taps_each);
    const cvd_loop_nest nest = {
        .marked = 1U << axis, .extent = (int)extent, .weight_count = 2 * (int)tap_count + 1};
    const cvd_operation resample = {.op = CVD_OP_RESAMPLE,
                                    .resample = {nest, table->fold, (int)table->taps_each}};
    const cvd_place place = cvd_place_by_axis(b, &loops, cvd_array_channel_axis(x));
    cvd_array *result = cvd_build_nest(b, resample, x, NULL, &place);
    if (!result)
        return NULL;
    cvd_layer *layer = cvd_builder_producer(b, result);
    memcpy(layer->weights, table->taps, tap_count * sizeof *table->taps);
    layer->weights[2 * tap_count] = table->fill;
    result->padding = as_padding(x, axis, table);
    return result;
}

static int64_t elements_from(const cvd_shape *shape, int first_axis, int skipped_axis)
{
    int64_t count = 1;
    for (int axis = first_axis; axis < shape->rank; axis++)
        count *= axis == skipped_axis ? 1 : shape->dims[axis];
    return count;
}

static cvd_array *concat_constants(cvd_builder *b, cvd_array *const *parts, int count, int axis,
                                   const cvd_array *like)
{
    cvd_array *result = cvd_build_blank(b, like);
    const int64_t total = cvd_array_count(like);
    for (int64_t done = 0, outer = 0; result && done < total; outer++) {
        for (int p = 0; p < count; p++) {
            const int64_t run = elements_from(&parts[p]->shape, axis, CVD_FLAT);
            for (int64_t i = 0; i < run; i++)
                cvd_array_put(b, result, done++, cvd_array_at(parts[p], outer * run + i));
        }
    }
    return b->failed ? NULL : result;
}

/* Few enough parts for one layer, none of them empty. */
static cvd_array *concat_tensors(cvd_builder *b, cvd_array *const *parts, int count, int axis,
                                 const cvd_array *like)
{
    int leader = 0, inputs[CVD_MAX_LAYER_INPUTS];
    while (cvd_array_is_constant(parts[leader]))
        leader++;
    int channel_axis = cvd_array_channel_axis(parts[leader]);
    channel_axis = channel_axis == CVD_FLAT ? axis : channel_axis;
    for (int p = 0; p < count; p++) {
        const cvd_array *stored = cvd_build_store(b, parts[p], channel_axis);
        if (!stored)
            return NULL;
        inputs[p] = stored->tensor;
    }
    const cvd_operation concat = {
        .op = CVD_OP_CONCAT,
        .concat.run =
            axis == channel_axis ? 0 : (int)elements_from(&like->shape, axis, channel_axis)};
    const cvd_place place = cvd_place_by_axis(b, like, channel_axis);
    return cvd_build_layer_at(b, &concat, inputs, count, &place);
}

/* If the parts are slices of one array along pixels, as in a roll, then one pass can pick them all.
 * NULL without a failure means that they are not. */
static cvd_array *try_roll(cvd_builder *b, cvd_array *const *parts, int count, int axis,
                           const cvd_array *like)
{
    cvd_array whole = *parts[0];
    for (int p = 1; p < count; p++) {
        whole.start.pixels = (int)cvd_min(whole.start.pixels, parts[p]->start.pixels);
        if (parts[p]->shape.dims[axis] > 1)
            whole.steps[axis] = parts[p]->steps[axis];
    }
    const int step = whole.steps[axis].pixels;
    if (step <= 0 || like->shape.dims[axis] > CVD_MOST_TABLE_INDEX ||
        cvd_type_is_integer(whole.type))
        return NULL;
    for (int p = 0; p < count; p++) {
        cvd_array part = *parts[p];
        const int offset = part.start.pixels - whole.start.pixels;
        const int64_t end = offset / step + part.shape.dims[axis];
        if (part.shape.dims[axis] == 1)
            part.steps[axis] = whole.steps[axis];
        if (part.tensor != whole.tensor || part.start.channels != whole.start.channels ||
            !cvd_array_same_steps(&part, &whole) || offset % step != 0 ||
            end > CVD_MOST_TABLE_INDEX)
            return NULL;
        whole.shape.dims[axis] = cvd_max(whole.shape.dims[axis], end);
    }
    cvd_table *table = cvd_builder_table(b, like->shape.dims[axis], 1);
    for (int p = 0, row = 0; table && p < count; p++) {
        const int first = (parts[p]->start.pixels - whole.start.pixels) / step;
        for (int i = 0; i < parts[p]->shape.dims[axis]; i++)
            table->taps[row++] = (cvd_tap){(float)(first + i), 1};
    }
    return cvd_build_resample(b, cvd_build_clone(b, &whole), axis, table);
}

/* Sets *like to the joined shape. Along the batch axis, that adds up the outer sizes. */
static bool parts_agree(cvd_builder *b, cvd_array *const *parts, int count, int axis,
                        cvd_array *like)
{
    *like = *parts[0];
    for (int p = 1; p < count; p++) {
        cvd_shape shape = parts[p]->shape;
        shape.dims[axis] = like->shape.dims[axis];
        if (!cvd_same_batch(parts[p], like))
            (void)cvd_build_fail_batch(b);
        else if (!cvd_shape_equal(&shape, &like->shape))
            (void)cvd_build_fail(b, "cannot join %s and %s along axis %d",
                                 cvd_shape_format(&parts[0]->shape).text,
                                 cvd_shape_format(&parts[p]->shape).text, axis);
        like->shape.dims[axis] += parts[p]->shape.dims[axis];
    }
    return cvd_builder_admits(b, &like->shape);
}

cvd_array *cvd_build_concat(cvd_builder *b, cvd_array *const *parts, int count, int axis)
{
    cvd_array like, **kept = cvd_builder_alloc(b, count, sizeof(cvd_array *));
    if (!kept || !parts_agree(b, parts, count, axis, &like))
        return NULL;
    int kept_count = 0;
    bool all_constant = true;
    for (int p = 0; p < count; p++) {
        if (cvd_array_count(parts[p]) == 0)
            continue;
        kept[kept_count++] = parts[p];
        all_constant &= cvd_array_is_constant(parts[p]);
    }
    if (kept_count == 1)
        return kept[0];
    if (all_constant)
        return concat_constants(b, kept, kept_count, axis, &like);
    cvd_array *rolled =
        cvd_is_batch_axis(&like, axis) ? NULL : try_roll(b, kept, kept_count, axis, &like);
    if (rolled)
        return rolled;
    if (kept_count <= CVD_MAX_LAYER_INPUTS)
        return concat_tensors(b, kept, kept_count, axis, &like);
    int groups = 0;
    for (int first = 0; first < kept_count; first += CVD_MAX_LAYER_INPUTS)
        kept[groups++] = cvd_build_concat(
            b, kept + first, (int)cvd_min(CVD_MAX_LAYER_INPUTS, kept_count - first), axis);
    return cvd_build_concat(b, kept, groups, axis);
}
