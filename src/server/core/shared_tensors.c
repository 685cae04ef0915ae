#include "server/core/shared_tensors.h"

#include "base/arith.h"
#include "server/kserve/response_writer.h"

#include <inttypes.h>

cvd_status cvd_shared_tensors_claim(cvd_region_claims *claims, const cvd_request_header *envelope,
                                    cvd_error *err)
{
    const cvd_graph *graph = envelope->model->graph;
    for (int i = 0; i < envelope->input_count; i++)
        if (cvd_claims_add(claims, &envelope->inputs[i].place, err))
            return cvd_wrap(err, "input \"%s\"", graph->inputs[envelope->inputs[i].port].name);
    for (int i = 0; i < envelope->output_count; i++)
        if (cvd_claims_add(claims, &envelope->outputs[i].place, err))
            return cvd_wrap(err, "output \"%s\"", graph->outputs[envelope->outputs[i].port].name);
    return CVD_OK;
}

cvd_status cvd_shared_outputs_check(const cvd_graph *graph, const cvd_request_header *envelope,
                                    cvd_error *err)
{
    for (int i = 0; i < envelope->output_count; i++) {
        const cvd_wanted_output *output = &envelope->outputs[i];
        const cvd_port *port = &graph->outputs[output->port];
        if (!output->place.region)
            continue;
        const int64_t needed = cvd_output_bytes(port, envelope->rows);
        if (output->place.bytes < needed)
            return cvd_fail(err, CVD_EINVAL,
                            "output \"%s\": `shared_memory_byte_size` is %" PRId64
                            ", expected at least %" PRId64,
                            port->name, output->place.bytes, needed);
    }
    return CVD_OK;
}

cvd_status cvd_shared_input_read(const cvd_region_claims *claims, const cvd_sent_input *input,
                                 cvd_request *request, cvd_error *err)
{
    char block[64 << 10];
    for (int64_t at = 0; input->place.region && at < input->place.bytes;
         at += (int64_t)sizeof block) {
        const size_t count = (size_t)cvd_min(sizeof block, input->place.bytes - at);
        CVD_TRY(cvd_claims_read(claims, &input->place, at, block, count, err));
        cvd_request_write(request, input->port, (size_t)at, block, count);
    }
    return CVD_OK;
}

cvd_status cvd_shared_outputs_write(const cvd_region_claims *claims, const cvd_graph *graph,
                                    const cvd_request_header *envelope, const float *const *outputs,
                                    cvd_checkpoint caller, cvd_error *err)
{
    for (int i = 0; i < envelope->output_count; i++) {
        const cvd_wanted_output *output = &envelope->outputs[i];
        const cvd_port *port = &graph->outputs[output->port];
        if (!output->place.region)
            continue;
        CVD_TRY(cvd_checkpoint_pass(caller, err));
        cvd_text bytes = {0};
        cvd_encode_binary_tensor(&bytes, port, outputs[output->port], envelope->rows);
        cvd_status status;
        if (bytes.failed)
            status = cvd_fail(err, CVD_ENOMEM, "out of host memory for the reply");
        else
            status = cvd_claims_write(claims, &output->place, bytes.data, bytes.length, err);
        cvd_text_free(&bytes);
        if (status != CVD_OK)
            return cvd_wrap(err, "output \"%s\"", port->name);
    }
    return CVD_OK;
}
