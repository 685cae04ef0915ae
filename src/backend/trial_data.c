#include "backend/trial_data.h"

#include "backend/element.h"
#include "backend/trial_quantised.h"
#include "base/arith.h"
#include "base/random.h"

#include <math.h>
#include <stdlib.h>

/* Data repeats after a prime number of elements. That makes a large tensor as cheap as a copy, yet
 * two pixels, rows or images are equal only if they lie a multiple of the prime apart. */
enum { INPUT_PERIOD = 65521, WEIGHT_PERIOD = 65519 };

enum { NAN_RUN = 256 }; /* elements of padding that are written at once */
enum { CORNERS = 16, LAST_TILE_PIXELS = 64, LAST_TILE_CHANNELS = 8 };
enum { MOST_SAMPLED_TERMS = 1 << 18, MOST_CHAINED_TERMS = 1 << 22 };
enum { FEWEST_CHAINED_PIXELS = 48, CHAINED_CHANNELS = 4 };
enum { MOST_AVERAGED_TERMS = 1 << 21, FEWEST_AVERAGED_IMAGES = 3 };

/* Errors are measured against |reference| + RMS, and the worst of many is some 5 deviations out.
 *   fp32  Adding 4,608 terms one by one deviates by 1.5e-6 of the RMS. Operands cut to the 11 bits
 *         of tf32 or fp16 deviate by 3e-4, and so fail.
 *   tf32  Truncating both operands, as tensor cores do, comes to 2e-3 at worst.
 *   fp16  Operands are exact and sums are fp32, which leaves rounding the result, 4.9e-4, and
 *         perhaps a value on the way to it. One term in 4,608 is 1.5e-2 of the RMS, so a missing
 *         tap or channel fails in every precision.
 *   bf16  Likewise, with three bits fewer: there is room for two roundings of 3.9e-3.
 *   int8  Only the error beyond that of the nearest quantised value counts. Sums are exact, and
 *         scaled in fp32. A step that also has fp16 in it gets that tolerance.
 *   fp8   Likewise, but tensor cores keep some 14 bits of a sum. See trial_quantised.h. */
static const double tolerances[CVD_PRECISION_COUNT] = {
    [CVD_FP32] = 2e-5,     [CVD_TF32] = 4e-3, [CVD_FP16] = 2e-3,
    [CVD_BFLOAT16] = 8e-3, [CVD_INT8] = 2e-5, [CVD_FP8] = 2e-3};

/* The rounding error of an fp32 sum grows with the root of its length. The fp32 tolerance holds up
 * to this many terms and follows that root beyond. */
static const double long_sum_terms = 8192;

static double step_tolerance(const cvd_step *step)
{
    double tolerance = tolerances[step->precision];
    for (int v = 0; v < step->value_count; v++)
        if (step->values[v].role != CVD_VALUE_INPUT && step->values[v].view.type == CVD_F16)
            tolerance = fmax(tolerance, tolerances[CVD_FP16]);
    for (int i = 0; i < step->node_count; i++) {
        const double growth = sqrt(cvd_node_terms(step, &step->nodes[i]) / long_sum_terms);
        tolerance = fmax(tolerance, tolerances[CVD_FP32] * growth);
    }
    return tolerance;
}

/* An output of one or two elements may be near 0 by chance, while its rounding errors are not. So
 * the RMS counts as no less than about half of what such an output has on average, nor than the
 * number below which fp16 loses digits. */
static double least_rms(const cvd_step *step, const cvd_node *node)
{
    const double subnormal = cvd_node_output(step, node)->type == CVD_F16 ? 0x1p-14 : 0x1p-126;
    const cvd_operator *definition = cvd_operator_of(node->operation.op);
    const double gain =
        definition->gain ? definition->gain(&node->operation, cvd_node_terms(step, node)) : 1;
    return fmax(0.25 * gain, subnormal);
}

/* Numbers of either sign between scale / 16 and scale, which `type` holds exactly. */
static float *random_floats(uint64_t *random, int64_t count, int64_t period, double scale,
                            cvd_dtype type)
{
    float *floats = calloc((size_t)count, sizeof *floats);
    if (!floats)
        return NULL;
    for (int64_t i = 0; i < cvd_min(count, period); i++) {
        const double unit = cvd_random_float(random);
        const float x = (float)(scale * (unit * 15 + copysign(1, unit)) / 16);
        floats[i] = cvd_element_round(type, x);
    }
    for (int64_t i = period; i < count; i += period)
        memcpy(floats + i, floats, (size_t)cvd_min(period, count - i) * sizeof *floats);
    return floats;
}

/* Turns numbers of at most `scale` into whole ones from -9 to 9, other than 0. */
static void make_integers(float *values, int64_t count, double scale)
{
    for (int64_t i = 0; i < count; i++)
        values[i] = copysignf(fminf(ceilf(fabsf(values[i]) * 9 / (float)scale), 9), values[i]);
}

/* Lets the operator adapt the random numbers of one of the node's inputs, or of CVD_WEIGHTS. */
static void adapt(const cvd_node *node, int input, float *values, int64_t count, uint64_t *random)
{
    const cvd_operator *definition = cvd_operator_of(node->operation.op);
    if (definition->test_data)
        definition->test_data(&node->operation, input, values, count, random);
}

/* Makes outputs as large as inputs. An average of random numbers is small, so the weights that read
 * it make up for that, or gates would hardly depend on it. */
static double weight_scale(const cvd_step *step, int index)
{
    const cvd_node *source = cvd_step_producer(step, step->nodes[index].inputs[0]);
    const bool averaged = source && source->operation.op == CVD_OP_GLOBAL_AVG_POOL;
    const double pixels = averaged ? cvd_node_terms(step, source) : 1;
    return sqrt(3 * pixels / cvd_node_terms(step, &step->nodes[index]));
}

static bool make_weights(cvd_trial_data *data, int index, uint64_t *random)
{
    const cvd_step *step = &data->step;
    cvd_node *node = &data->step.nodes[index];
    const int64_t count = (int64_t)cvd_node_weight_count(step, node);
    const int64_t bias_count = (int64_t)cvd_node_bias_count(step, node);
    const cvd_dtype type = cvd_precision_storage(step->precision);
    node->weights = node->bias = node->weight_scales = NULL;
    if (count == 0)
        return true;
    const double scale = weight_scale(step, index);
    node->weights = data->weights[index] = random_floats(random, count, WEIGHT_PERIOD, scale, type);
    if (!node->weights)
        return false;
    if (cvd_node_is_integer(step, node))
        make_integers(data->weights[index], count, scale);
    adapt(node, CVD_WEIGHTS, data->weights[index], count, random);
    if (bias_count == 0)
        return true;
    if (cvd_node_is_quantised_conv(step, node)) {
        float *scales = data->weight_scales[index] = calloc((size_t)bias_count, sizeof *scales);
        if (!(node->weight_scales = scales))
            return false;
        cvd_trial_quantise_weights(step, node, scale, data->weights[index], scales, random);
    }
    node->bias = data->biases[index] = random_floats(random, bias_count, bias_count, 0.5, type);
    return node->bias != NULL;
}

static bool make_input(cvd_trial_value *input, const cvd_step *step, int value, uint64_t *random)
{
    const cvd_view *view = &step->values[value].view;
    input->period = cvd_min(INPUT_PERIOD, view->dims[CVD_N] * view->strides[CVD_N]);
    const int64_t count = input->period + view->dims[CVD_C];
    input->floats =
        random_floats(random, count, input->period, 1, cvd_precision_storage(step->precision));
    input->stored = malloc((size_t)count * cvd_dtype_bytes(view->type));
    if (!input->floats || !input->stored)
        return false;
    if (view->type == CVD_I64 || cvd_node_is_integer(step, &step->nodes[0]))
        make_integers(input->floats, count, 1);
    for (const cvd_node *node = step->nodes; node < step->nodes + step->node_count; node++)
        for (int i = 0; i < node->input_count; i++)
            if (node->inputs[i] == value)
                adapt(node, i, input->floats, count, random);
    for (int64_t i = 0; !cvd_dtype_is_quantised(view->type) && i < input->period; i++)
        input->floats[i] = cvd_element_round(view->type, input->floats[i]);
    for (int64_t i = input->period; i < count; i++)
        input->floats[i] = input->floats[i - input->period];
    for (size_t i = 0; cvd_dtype_is_quantised(view->type) && i < (size_t)count; i++)
        input->floats[i] = (float)cvd_view_round(
            view, view->type == CVD_U8 ? fabsf(input->floats[i]) : input->floats[i]);
    for (size_t i = 0; i < (size_t)count; i++)
        cvd_element_put(input->stored, view->type, i, input->floats[i] / view->scale);
    return true;
}

/* One of the last `tile` indices below `extent`. */
static int64_t near_end(uint64_t *random, int64_t extent, int64_t tile)
{
    return extent - 1 - cvd_random_below(random, cvd_min(extent, tile));
}

/* The tensor's corners, and then by turns: borders, the last tiles, and anywhere. */
static int64_t choose_offset(const cvd_view *view, size_t index, uint64_t *random)
{
    const int64_t *dims = view->dims, pitch = view->strides[CVD_W], pixels = cvd_view_pixels(view);
    if (index < CORNERS) {
        const cvd_point corner = {index & 1 ? dims[CVD_N] - 1 : 0, index & 2 ? dims[CVD_C] - 1 : 0,
                                  index & 4 ? dims[CVD_H] - 1 : 0, index & 8 ? dims[CVD_W] - 1 : 0};
        return cvd_point_offset(view, corner);
    }
    cvd_point at = cvd_point_at_offset(view, cvd_random_below(random, pixels) * pitch);
    at.c = cvd_random_below(random, dims[CVD_C]);
    switch (index % 8) {
    case 0:
        at.h = cvd_random_below(random, 2) * (dims[CVD_H] - 1);
        break;
    case 1:
        at.w = cvd_random_below(random, 2) * (dims[CVD_W] - 1);
        break;
    case 2:
        return near_end(random, pixels, LAST_TILE_PIXELS) * pitch + at.c;
    case 3:
        at.c = near_end(random, dims[CVD_C], LAST_TILE_CHANNELS);
        break;
    default:
        break;
    }
    return cvd_point_offset(view, at);
}

static int by_offset(const void *a, const void *b)
{
    const cvd_sampled_output *left = a, *right = b;
    return (left->offset > right->offset) - (left->offset < right->offset);
}

typedef struct {
    size_t count;
    size_t run; /* this many consecutive samples share a pixel */
} sampling;

/* An average that other nodes read costs the reference a whole image, and then serves all of that
 * image's samples. So does an operator whose reference works an image at a time. */
static int64_t affordable_images(const cvd_step *step, int64_t images)
{
    for (int i = 0; i < step->node_count; i++)
        if (cvd_operator_of(step->nodes[i].operation.op)->reference_image)
            return cvd_min(images, FEWEST_AVERAGED_IMAGES);
    int64_t terms = 0;
    for (const cvd_node *node = step->nodes; node < step->nodes + step->node_count - 1; node++)
        if (node->operation.op == CVD_OP_GLOBAL_AVG_POOL)
            terms += cvd_view_elements(cvd_node_input(step, node, 0)) / images;
    if (terms == 0)
        return images;
    for (int i = 0; i < step->node_count; i++)
        terms += (int64_t)cvd_node_weight_count(step, &step->nodes[i]);
    return cvd_min(images, cvd_max(MOST_AVERAGED_TERMS / terms, FEWEST_AVERAGED_IMAGES));
}

/* The same place in one of `kept` images that are spread from the first to the last. */
static int64_t into_kept_image(const cvd_view *view, int64_t offset, int64_t kept)
{
    const int64_t images = view->dims[CVD_N], stride = view->strides[CVD_N];
    if (kept == images)
        return offset;
    const int64_t image = offset / stride * kept / images * (images - 1) / (kept - 1);
    return image * stride + offset % stride;
}

/* Limits the samples to what the reference computes quickly. Each sample of a reduction or a
 * normalisation costs a whole group. For a convolution that follows another it costs a window of
 * whole pixels, which then serve that pixel's other channels for free. */
static sampling affordable_samples(const cvd_step *step, const cvd_node *node, size_t wanted)
{
    for (const cvd_node *n = step->nodes; n <= node; n++)
        if (cvd_operation_nest(&n->operation) && !cvd_operation_nest(&n->operation)->extent)
            wanted = (size_t)fmin((double)wanted, MOST_SAMPLED_TERMS / cvd_node_terms(step, n));
    double element_terms = 1, pixel_terms = 0;
    int convs = 0;
    for (const cvd_node *n = step->nodes; n <= node; n++) {
        const cvd_window *window = cvd_operation_window(&n->operation);
        const cvd_view *map = cvd_node_output(step, n);
        convs += n->operation.op == CVD_OP_CONV && cvd_view_pixels(map) > map->dims[CVD_N];
        element_terms *= cvd_node_terms(step, n);
        pixel_terms *= window ? (double)window->size[0] * window->size[1] : 1;
        pixel_terms += (double)cvd_node_weight_count(step, n);
    }
    const double pixels =
        fmax(MOST_CHAINED_TERMS / fmin(element_terms, pixel_terms), FEWEST_CHAINED_PIXELS);
    if (convs > 1 && pixels < (double)wanted)
        return (sampling){(size_t)fmin((double)wanted, pixels * CHAINED_CHANNELS),
                          CHAINED_CHANNELS};
    return (sampling){wanted < CORNERS ? CORNERS : wanted, 1};
}

static bool make_samples(cvd_trial_value *output, const cvd_reference *reference, int value,
                         size_t wanted, uint64_t *random)
{
    const cvd_node *node = cvd_step_producer(reference->step, value);
    const sampling samples = affordable_samples(reference->step, node, wanted);
    const cvd_view *view = &reference->step->values[value].view;
    const int64_t channels = view->dims[CVD_C], pitch = view->strides[CVD_W];
    const size_t elements = (size_t)cvd_view_elements(view);
    const size_t count = elements < samples.count ? elements : samples.count;
    output->samples = calloc(count, sizeof *output->samples);
    if (!output->samples)
        return false;
    output->sample_count = count;

    const int64_t images = affordable_images(reference->step, view->dims[CVD_N]);
    for (size_t i = 0; i < count; i++) {
        cvd_sampled_output *sample = &output->samples[i];
        if (count == elements)
            sample->offset = (int64_t)i / channels * pitch + (int64_t)i % channels;
        else if (i % samples.run == 0)
            sample->offset =
                into_kept_image(view, choose_offset(view, i / samples.run, random), images);
        else
            sample->offset = sample[-1].offset / pitch * pitch + cvd_random_below(random, channels);
    }
    /* In this order the reference still remembers what neighbours have in common. */
    if (count < elements)
        qsort(output->samples, count, sizeof *output->samples, by_offset);
    double squares = 0;
    for (size_t i = 0; i < count; i++) {
        cvd_sampled_output *sample = &output->samples[i];
        sample->expected =
            cvd_reference_unrounded_at(reference, value, cvd_point_at_offset(view, sample->offset));
        squares += sample->expected * sample->expected;
    }
    output->rms = fmax(sqrt(squares / (double)count), least_rms(reference->step, node));
    return true;
}

cvd_status cvd_trial_data_init(cvd_trial_data *data, const cvd_step *step, size_t samples,
                               uint64_t seed, cvd_error *err)
{
    data->step = *step;
    cvd_trial_choose_scales(&data->step);
    data->tolerance = step_tolerance(step);
    cvd_reference_image last_image = {0};
    cvd_reference reference = {.step = &data->step, .last_image = &last_image};
    if (step->node_count > 1) /* if there is no room for it, the reference is only slower */
        reference.memory =
            calloc((size_t)step->value_count * CVD_REMEMBERED_PER_VALUE, sizeof *reference.memory);
    bool ok = true;
    for (int v = 0; ok && v < step->value_count; v++) {
        cvd_trial_value *value = &data->values[v];
        if (step->values[v].role == CVD_VALUE_INPUT)
            ok = make_input(value, &data->step, v, &seed);
        reference.inputs[v] = (cvd_reference_input){value->floats, value->period};
    }
    for (int i = 0; ok && i < step->node_count; i++) {
        const cvd_node *node = &data->step.nodes[i];
        ok = make_weights(data, i, &seed);
        for (const int *v = node->outputs; v < node->outputs + cvd_node_output_count(node); v++)
            if (ok && step->values[*v].role == CVD_VALUE_OUTPUT)
                ok = make_samples(&data->values[*v], &reference, *v, samples, &seed);
    }
    free(reference.memory);
    free(last_image.elements);
    return ok ? CVD_OK : cvd_fail(err, CVD_ENOMEM, "out of host memory");
}

void cvd_trial_data_free(cvd_trial_data *data)
{
    for (int i = 0; i < CVD_MAX_NODES; i++) {
        free(data->weights[i]);
        free(data->biases[i]);
        free(data->weight_scales[i]);
    }
    for (int v = 0; v < CVD_MAX_VALUES; v++) {
        free(data->values[v].floats);
        free(data->values[v].stored);
        free(data->values[v].samples);
    }
}

void cvd_trial_data_input(const cvd_trial_data *data, int value, int64_t first, int64_t count,
                          unsigned char nan_tag, void *to)
{
    const cvd_trial_value *input = &data->values[value];
    const cvd_view *view = &data->step.values[value].view;
    const int64_t size = (int64_t)cvd_dtype_bytes(view->type), end = first + count;
    const int64_t channels = view->dims[CVD_C], pitch = view->strides[CVD_W];
    unsigned char *bytes = to;
    for (int64_t at = first, run = 0; at < end; at += run) {
        const int64_t phase = at % input->period;
        run = cvd_min(end - at, input->period - phase);
        memcpy(bytes + (at - first) * size, (const char *)input->stored + phase * size,
               (size_t)(run * size));
    }
    if (pitch == channels)
        return;
    if (size == 1 && nan_tag != 0xff)
        nan_tag = 0x7f;                             /* E4M3's other NaN */
    const uint64_t nan = UINT64_MAX << 8 | nan_tag; /* little-endian, as devices are */
    unsigned char nans[NAN_RUN * sizeof nan];
    for (int64_t i = 0; i < NAN_RUN; i++)
        memcpy(nans + i * size, &nan, (size_t)size);
    for (int64_t pixel = first - first % pitch; pixel < end; pixel += pitch) {
        const int64_t stop = cvd_min(pixel + pitch, end);
        for (int64_t at = cvd_max(pixel + channels, first); at < stop; at += NAN_RUN)
            memcpy(bytes + (at - first) * size, nans, (size_t)(cvd_min(NAN_RUN, stop - at) * size));
    }
}
