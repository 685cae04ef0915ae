#include "caller.h"

#include "base/arith.h"
#include "base/half.h"
#include "base/random.h"
#include "runner.h"

#include <stdlib.h>
#include <string.h>

enum { X, Z, CHANNELS = 3, HEIGHT = 2, WIDTH = 5, PIXELS = HEIGHT * WIDTH };
enum { IMAGE_ELEMENTS = CHANNELS * PIXELS, MOST_IMAGES = 16, PIECE_BYTES = 47 };

static void add_scaling(cvd_graph *graph, const char *name, float factor, const int *inputs,
                        int input_count)
{
    const cvd_operation conv = {
        .op = CVD_OP_CONV,
        .conv = {.window = {.size = {1, 1}, .stride = {1, 1}, .dilation = {1, 1}},
                 .filters = CHANNELS,
                 .groups = 1}};
    cvd_error err;
    int tensor;
    assert_ok(cvd_graph_add_layer(graph, name, &conv, inputs, input_count, NULL, &tensor, &err),
              &err);
    for (int c = 0; c < CHANNELS; c++)
        graph->layers[graph->layer_count - 1].weights[c * CHANNELS + c] = factor;
    assert_ok(cvd_graph_add_output(graph, name, tensor, &err), &err);
}

cvd_model *make_model(int fixed_images)
{
    cvd_model *model = calloc(1, sizeof *model);
    ck_assert_ptr_nonnull(model);
    model->name = strdup("sums");
    const cvd_shape shape = {4, {fixed_images ? fixed_images : CVD_BATCH, CHANNELS, HEIGHT, WIDTH}};
    cvd_error err;
    int inputs[2];
    assert_ok(cvd_graph_create(&model->graph, !fixed_images, &err), &err);
    assert_ok(cvd_graph_add_input(model->graph, "x", &shape, &inputs[X], &err), &err);
    assert_ok(cvd_graph_add_input(model->graph, "z", &shape, &inputs[Z], &err), &err);
    for (int c = 0; c < CHANNELS; c++) {
        model->graph->inputs[X].pixel_gain[c] = 0.5F;
        model->graph->inputs[X].pixel_bias[c] = 1;
    }
    add_scaling(model->graph, "sum", 2, inputs, 2);
    add_scaling(model->graph, "triple", 3, &inputs[Z], 1);
    return model;
}

/* By its index in the logical order. Every type holds it exactly. */
static uint8_t element(const call *c, int input, int index)
{
    uint64_t state = c->seed << 20 | (uint64_t)index << 1 | (uint64_t)input;
    return (uint8_t)cvd_random_next(&state);
}

static void write_input(const call *c, int input, cvd_type type, bool channels_last)
{
    union {
        float f32[MOST_IMAGES * IMAGE_ELEMENTS];
        cvd_half f16[MOST_IMAGES * IMAGE_ELEMENTS];
        uint8_t u8[MOST_IMAGES * IMAGE_ELEMENTS];
    } data;
    for (int i = 0; i < c->images * IMAGE_ELEMENTS; i++) {
        const int within = i % IMAGE_ELEMENTS;
        const int at =
            channels_last ? i - within + within % PIXELS * CHANNELS + within / PIXELS : i;
        if (type == CVD_TYPE_FLOAT)
            data.f32[at] = element(c, input, i);
        else if (type == CVD_TYPE_FLOAT16)
            data.f16[at] = cvd_half_from_float(element(c, input, i));
        else
            data.u8[at] = element(c, input, i);
    }
    cvd_request_set_input(c->request, input, type, channels_last);
    const int bytes = c->images * IMAGE_ELEMENTS * (int)cvd_type_bytes(type);
    for (int at = 0; at < bytes; at += PIECE_BYTES)
        cvd_request_write(c->request, input, at, (const char *)&data + at,
                          cvd_min(PIECE_BYTES, bytes - at));
}

void call_begin(call *c, cvd_instance *instance, int rows, uint64_t seed)
{
    const cvd_graph *graph = cvd_instance_describe(instance)->model->graph;
    *c = (call){.images = graph->batched ? rows : (int)graph->tensors[0].shape.dims[0],
                .type = (cvd_type[]){CVD_TYPE_FLOAT, CVD_TYPE_FLOAT16, CVD_TYPE_UINT8}[seed % 3],
                .channels_last = seed % 2,
                .seed = seed};
    ck_assert_int_le(c->images, MOST_IMAGES);
    sem_init(&c->done, 0, 0);
    cvd_error err;
    assert_ok(cvd_request_create(&c->request, instance, rows, &err), &err);
    write_input(c, X, c->type, c->channels_last);
    write_input(c, Z, CVD_TYPE_FLOAT, !c->channels_last);
}

static void on_done(void *context)
{
    sem_post(&((call *)context)->done);
}

cvd_status call_submit(call *c)
{
    cvd_error err;
    return cvd_request_submit(c->request, &(cvd_submission){.done = on_done, .context = c}, &err);
}

const cvd_result *call_wait(call *c)
{
    sem_wait(&c->done);
    return cvd_request_result(c->request);
}

void call_end(call *c)
{
    cvd_request_destroy(c->request);
    sem_destroy(&c->done);
}

int call_finish(call *c)
{
    const cvd_result *result = call_wait(c);
    if (result->error)
        ck_abort_msg("%s", result->error->text);
    const float *first = result->outputs[0].data, *second = result->outputs[1].data;
    for (int i = 0; i < c->images * IMAGE_ELEMENTS; i++) {
        const float sent = element(c, X, i), z = element(c, Z, i);
        const float x = c->type == CVD_TYPE_UINT8 ? sent / 2 + 1 : sent;
        if (first[i] != 2 * x + z || second[i] != 3 * z)
            ck_abort_msg("call %d, element %d: %g and %g from x = %g and z = %g", (int)c->seed, i,
                         first[i], second[i], x, z);
    }
    const int bucket = result->bucket;
    call_end(c);
    return bucket;
}
