#include "inference.h"

#include <assert.h>
#include <string.h>

const cvd_model *fuzz_model(void)
{
    static cvd_model model;
    if (model.graph)
        return &model;
    const cvd_operation relu = {.op = CVD_OP_IDENTITY, .activation = CVD_ACTIVATION_RELU};
    const cvd_shape shapes[PORTS] = {{4, {CVD_BATCH, 1, 2, 3}}, {2, {CVD_BATCH, 2}}};
    const char *const inputs[PORTS] = {"a", "b"}, *const outputs[PORTS] = {"y", "z"};
    cvd_error err;
    int tensors[PORTS], result;
    bool failed = cvd_graph_create(&model.graph, true, &err);
    for (int i = 0; i < PORTS && !failed; i++)
        failed = cvd_graph_add_input(model.graph, inputs[i], &shapes[i], &tensors[i], &err);
    for (int i = 0; i < PORTS && !failed; i++)
        failed = cvd_graph_add_layer(model.graph, outputs[i], &relu, &tensors[i], 1, NULL, &result,
                                     &err) ||
                 cvd_graph_add_output(model.graph, outputs[i], result, &err);
    assert(!failed);
    return &model;
}

static void write_tensor(void *context, int port, size_t offset, const void *bytes, size_t count)
{
    reading *seen = context;
    assert(offset == seen->written_bytes[port] && offset + count <= seen->expected_bytes[port]);
    assert(offset + count <= sizeof seen->tensors[port]);
    memcpy(seen->tensors[port] + offset, bytes, count);
    seen->written_bytes[port] += count;
}

cvd_status fuzz_begin(void *context, const cvd_call_descriptor *descriptor, cvd_error *err)
{
    reading *seen = context;
    cvd_call_header *header = &seen->header;
    CVD_TRY(cvd_call_header_fill(header, descriptor, fuzz_model(), MAX_BATCH, err));
    assert(header->rows >= 1 && header->rows <= MAX_BATCH && header->input_count == PORTS);
    for (const cvd_sent_input *input = header->inputs; input < header->inputs + PORTS; input++)
        seen->expected_bytes[input->port] =
            input->place.region ? 0 : (size_t)input->elements * cvd_type_bytes(input->type);
    cvd_call_header_start_writing(header, write_tensor, seen);
    return CVD_OK;
}

void fuzz_write(void *context, const char *bytes, size_t count)
{
    cvd_call_header_write(&((reading *)context)->header, bytes, count);
}

const cvd_output *fuzz_outputs(const cvd_call_header *header)
{
    static const float values[MOST_ELEMENTS] = {0.5F, -1, 3};
    const cvd_graph *graph = fuzz_model()->graph;
    static cvd_output outputs[PORTS];
    for (int i = 0; i < PORTS; i++) {
        outputs[i] = cvd_output_describe(graph, &graph->outputs[i], header->rows, 0);
        outputs[i].data = values;
    }
    return outputs;
}
