/* BYTES tensors, whose elements are image or .npy files. */
#include "server/core/call_internal.h"

#include "formats/samples/sample.h"

#include <inttypes.h>
#include <string.h>

/* Moves *offset past one element. */
static cvd_status take_element(const cvd_text *elements, size_t *offset, uint32_t *length,
                               cvd_error *err)
{
    if (elements->length - *offset < sizeof *length)
        return cvd_fail(err, CVD_EINVAL, "it is missing, though `shape` counts it");
    memcpy(length, elements->data + *offset, sizeof *length);
    *offset += sizeof *length;
    if (*length > elements->length - *offset)
        return cvd_fail(err, CVD_EINVAL,
                        "its first four bytes give a length of %" PRIu32 ", but only %zu follow",
                        *length, elements->length - *offset);
    *offset += *length;
    return CVD_OK;
}

const cvd_model *cvd_files_choose_shape(const cvd_call_header *header)
{
    const cvd_model *first = header->model, *chosen = first;
    bool settled[CVD_MAX_PORTS] = {false};
    for (int i = 0; i < header->input_count; i++) {
        const cvd_sent_input *input = &header->inputs[i];
        size_t end = 0;
        uint32_t length;
        cvd_error unused;
        if (take_element(&input->files, &end, &length, &unused) == CVD_OK)
            chosen = cvd_sample_choose_shape(first, chosen, settled, input->port,
                                             input->files.data + end - length, length);
        settled[input->port] = true;
    }
    return chosen;
}

cvd_status cvd_files_choose_sizes(cvd_call_header *header, cvd_error *err)
{
    for (int i = 0; i < header->input_count; i++) {
        const cvd_sent_input *input = &header->inputs[i];
        size_t end = 0;
        uint32_t length;
        cvd_error unused;
        if (take_element(&input->files, &end, &length, &unused) == CVD_OK &&
            cvd_sample_own_size(&header->sizes[input->port], &(int64_t){0}, header->model->open,
                                input->port, input->files.data + end - length, length, err))
            return cvd_wrap(err, "input \"%s\"", header->model->graph->inputs[input->port].name);
    }
    return CVD_OK;
}

cvd_status cvd_files_decode(cvd_call *call, const cvd_sent_input *input, cvd_error *err)
{
    const cvd_graph *graph = cvd_call_info(call)->model->graph;
    const cvd_text *elements = &input->files;
    const int64_t count = input->file_count;
    if (elements->failed)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory");
    const cvd_shape *shape = &graph->inputs[input->port].shape;
    const size_t item_bytes = (size_t)(cvd_shape_elements(shape) / (graph->batched ? 1 : count)) *
                              cvd_type_bytes(input->type);
    size_t offset = 0;
    for (int64_t i = 0; i < count; i++) {
        CVD_TRY(cvd_checkpoint_pass(cvd_call_file_checkpoint(call), err));
        uint32_t length;
        cvd_sample sample = {0};
        const bool failed = take_element(elements, &offset, &length, err) ||
                            cvd_sample_read(&sample, graph, input->port, 1,
                                            elements->data + offset - length, length, err);
        if (!failed)
            cvd_request_write(call->request, input->port, (size_t)i * item_bytes,
                              cvd_sample_data(&sample), item_bytes);
        cvd_sample_free(&sample);
        if (failed)
            return cvd_wrap(err, "element %" PRId64, i);
    }
    if (offset < elements->length)
        return cvd_fail(err, CVD_EINVAL, "%zu bytes follow the %" PRId64 " elements of `shape`",
                        elements->length - offset, count);
    return CVD_OK;
}
