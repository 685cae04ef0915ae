#include "graph/build/selection.h"

#include "graph/build/internal.h"
#include "graph/build/sizes.h"
#include "graph/ops/selection/lines.h"

#include <inttypes.h>

/* x in a tensor whose channels are its last axis. */
static cvd_array *as_lines(cvd_builder *b, cvd_array *x)
{
    if (!x || !cvd_builder_keeps_rows(b, x, 1U << (x->shape.rank - 1)))
        return NULL;
    return cvd_build_store(b, x, x->shape.rank - 1);
}

static int setting_tensor(cvd_builder *b, cvd_array *setting)
{
    cvd_array *stored =
        setting ? as_lines(b, cvd_build_unsqueeze(b, setting, setting->shape.rank)) : NULL;
    return stored ? stored->tensor : CVD_NO_TENSOR;
}

static cvd_place place_of_lines(const cvd_builder *b, const cvd_array *x, int64_t length,
                                cvd_type type)
{
    cvd_array like = *x;
    like.shape.dims[x->shape.rank - 1] = length;
    like.type = type;
    return cvd_place_by_axis(b, &like, x->shape.rank - 1);
}

/* The second output of the layer that made `first`, whose lines are of integers. */
static cvd_array *second_output(cvd_builder *b, const cvd_array *first, int64_t length)
{
    if (!first)
        return NULL;
    cvd_place place = place_of_lines(b, first, length, CVD_TYPE_INT64);
    place.array.tensor = first->tensor + 1;
    b->graph->tensors[place.array.tensor].storage = CVD_STORED_INT64;
    return cvd_build_clone(b, &place.array);
}

static cvd_picked with_count(cvd_builder *b, cvd_array *indices)
{
    cvd_array *count = second_output(b, indices, 1);
    count = count ? cvd_build_squeeze(b, count, 1U << (count->shape.rank - 1)) : NULL;
    return (cvd_picked){count ? indices : NULL, count};
}

cvd_best cvd_build_top_k(cvd_builder *b, cvd_array *x, int64_t k, bool smallest, cvd_array *count)
{
    const int last = x ? x->shape.rank - 1 : 0;
    if (x && (k < 0 || k > x->shape.dims[last]))
        x = cvd_build_fail(b, "it cannot take %" PRId64 " of %" PRId64 " elements", k,
                           x->shape.dims[last]);
    if (x && (k == 0 || cvd_array_count(x) == 0)) {
        cvd_array *none = cvd_build_slice(b, x, last, 0, k, 1);
        return (cvd_best){none, cvd_build_cast(b, none, CVD_TYPE_INT64)};
    }
    x = as_lines(b, x);
    const int counts = setting_tensor(b, count);
    if (!x || b->failed)
        return (cvd_best){0};
    const cvd_operation top_k = {.op = CVD_OP_TOP_K, .top_k = {(int)k, smallest}};
    const cvd_place place = place_of_lines(b, x, k, x->type);
    cvd_array *values =
        cvd_build_layer_at(b, &top_k, (int[]){x->tensor, counts}, count ? 2 : 1, &place);
    cvd_array *indices = second_output(b, values, k);
    return (cvd_best){indices ? values : NULL, indices};
}

/* PyTorch repeats NonZero for each array that it indexes with one mask. Sharing the layer saves the
 * work, and shows that those arrays have one count. Gives its first output, or CVD_NO_TENSOR. */
static int recent_nonzero(const cvd_graph *graph, int input, int64_t capacity)
{
    const int reach = 256;
    for (int l = graph->layer_count - 1; l >= 0 && l >= graph->layer_count - reach; l--) {
        const cvd_layer *layer = &graph->layers[l];
        if (layer->operation.op == CVD_OP_NONZERO && layer->inputs[0] == input &&
            layer->operation.nonzero.capacity == capacity)
            return layer->outputs[0];
    }
    return CVD_NO_TENSOR;
}

/* Old exporters write a range this way. The result has no padding, and needs no capacity. */
static cvd_picked nonzero_of_constant(cvd_builder *b, const cvd_array *vector)
{
    const int64_t length = cvd_array_count(vector);
    cvd_array *indices =
        cvd_build_blank(b, &(cvd_array){.shape = {1, {length}}, .type = CVD_TYPE_INT64});
    int64_t count = 0;
    for (int64_t i = 0; indices && i < length; i++)
        if (cvd_array_at(vector, i).value != 0)
            cvd_array_put(b, indices, count++, cvd_whole_number(i));
    return (cvd_picked){cvd_build_slice(b, indices, 0, 0, count, 1),
                        cvd_size_array(b, cvd_known_size(count))};
}

cvd_picked cvd_build_nonzero(cvd_builder *b, cvd_array *x, int64_t capacity)
{
    if (x && x->shape.rank == 1 && !cvd_array_is_batched(x) &&
        (cvd_array_is_constant(x) || cvd_array_count(x) == 0))
        return nonzero_of_constant(b, x);
    x = as_lines(b, x);
    if (!x)
        return (cvd_picked){0};
    const cvd_operation nonzero = {.op = CVD_OP_NONZERO, .nonzero.capacity = (int)capacity};
    cvd_place place = place_of_lines(b, x, capacity, CVD_TYPE_INT64);
    place.array.tensor = recent_nonzero(b->graph, x->tensor, capacity);
    return with_count(b, place.array.tensor == CVD_NO_TENSOR
                             ? cvd_build_layer_at(b, &nonzero, &x->tensor, 1, &place)
                             : cvd_build_clone(b, &place.array));
}

cvd_picked cvd_build_nms(cvd_builder *b, const cvd_suppression *nms)
{
    const cvd_array *scores = as_lines(b, nms->scores), *boxes = as_lines(b, nms->boxes);
    if (!scores || !boxes || !nms->iou ||
        !cvd_builder_keeps_rows(b, boxes, 1U << (boxes->shape.rank - 2)))
        return (cvd_picked){0};
    const int64_t length = scores->shape.dims[scores->shape.rank - 1];
    int inputs[CVD_MAX_LAYER_INPUTS] = {scores->tensor, boxes->tensor};
    inputs[CVD_NMS_COUNT] =
        setting_tensor(b, nms->count ? nms->count : cvd_size_array(b, cvd_known_size(length)));
    inputs[CVD_NMS_LIMIT] = setting_tensor(
        b, nms->limit ? nms->limit : cvd_size_array(b, cvd_known_size(nms->capacity)));
    inputs[CVD_NMS_IOU] = setting_tensor(b, nms->iou);
    inputs[CVD_NMS_LEAST_SCORE] = setting_tensor(b, nms->least_score);
    const cvd_operation operation = {.op = CVD_OP_NMS, .nms = {(int)nms->capacity, nms->centres}};
    const cvd_place place = place_of_lines(b, scores, nms->capacity, CVD_TYPE_INT64);
    const int input_count = CVD_NMS_LEAST_SCORE + (nms->least_score != NULL);
    return with_count(b, cvd_build_layer_at(b, &operation, inputs, input_count, &place));
}
