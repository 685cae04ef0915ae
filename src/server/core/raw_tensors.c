/* The bytes of an inference's tensors: their sizes, and their conversion to and from floats. */
#include "server/core/call_header.h"

#include "base/arith.h"
#include "base/half.h"

#include <inttypes.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "raw tensors are little-endian");

int64_t cvd_max_input_elements(const cvd_model *model, int max_batch)
{
    int64_t most = 0;
    for (; model; model = model->next_shape) {
        int64_t elements = 0;
        for (int i = 0; i < model->graph->input_count; i++)
            elements += cvd_shape_elements(&model->graph->inputs[i].shape);
        most = cvd_max(most, elements);
    }
    return most * max_batch;
}

static void write_numbers(cvd_call_header *header, const cvd_sent_input *input)
{
    const size_t total = (size_t)input->elements, width = cvd_dtype_bytes(input->type);
    header->written_bytes += (int64_t)(total * width);
    if (input->type == CVD_F32) {
        header->write(header->context, input->port, 0, input->numbers, total * width);
        return;
    }
    enum { BLOCK = 2048 };
    union {
        cvd_half halves[BLOCK];
        uint8_t pixels[BLOCK];
    } block;
    for (size_t first = 0; first < total; first += BLOCK) {
        const size_t count = total - first < BLOCK ? total - first : BLOCK;
        for (size_t i = 0; i < count; i++) {
            if (input->type == CVD_F16)
                block.halves[i] = cvd_half_from_float(input->numbers[first + i]);
            else
                block.pixels[i] = (uint8_t)input->numbers[first + i];
        }
        header->write(header->context, input->port, first * width, &block, count * width);
    }
}

void cvd_call_header_start_writing(cvd_call_header *header, cvd_input_writer *write, void *context)
{
    header->write = write;
    header->context = context;
    for (int i = 0; i < header->input_count; i++) {
        cvd_sent_input *input = &header->inputs[i];
        if (input->numbers)
            write_numbers(header, input);
        input->numbers = NULL;
        header->written_bytes += (int64_t)input->files.length;
    }
}

void cvd_call_header_write(cvd_call_header *header, const char *bytes, size_t count)
{
    while (count > 0 && header->next_input < header->input_count) {
        cvd_sent_input *input = &header->inputs[header->next_input];
        const int64_t missing = input->raw_bytes - header->next_offset_bytes;
        const int64_t taken = cvd_min((int64_t)count, missing);
        if (input->file_count > 0)
            cvd_text_append(&input->files, bytes, (size_t)taken);
        else if (taken > 0)
            header->write(header->context, input->port, (size_t)header->next_offset_bytes, bytes,
                          (size_t)taken);
        bytes += taken;
        count -= (size_t)taken;
        header->written_bytes += taken;
        header->next_offset_bytes = taken == missing ? 0 : header->next_offset_bytes + taken;
        header->next_input += taken == missing;
    }
}

int64_t cvd_output_bytes(const cvd_port *port, int rows)
{
    const size_t width =
        port->integer ? sizeof(int64_t) : cvd_dtype_bytes(port->declared.half ? CVD_F16 : CVD_F32);
    return rows * cvd_shape_elements(&port->shape) * (int64_t)width;
}

void cvd_output_append_raw(cvd_text *out, const cvd_port *port, const float *values, int rows)
{
    const size_t count = (size_t)(rows * cvd_shape_elements(&port->shape));
    if (!port->integer && !port->declared.half)
        cvd_text_append(out, values, count * sizeof(float));
    for (size_t i = 0; port->declared.half && i < count; i++)
        cvd_text_append(out, &(cvd_half){cvd_half_from_float(values[i])}, sizeof(cvd_half));
    for (size_t i = 0; port->integer && i < count; i++)
        cvd_text_append(out, &(int64_t){cvd_output_integer(values[i])}, sizeof(int64_t));
}

cvd_status cvd_call_header_check_places(const cvd_call_header *header, const cvd_graph *graph,
                                        cvd_error *err)
{
    for (int i = 0; i < header->output_count; i++) {
        const cvd_wanted_output *output = &header->outputs[i];
        const cvd_port *port = &graph->outputs[output->port];
        if (!output->place.region)
            continue;
        const int64_t needed = cvd_output_bytes(port, header->rows);
        if (output->place.bytes < needed)
            return cvd_fail(err, CVD_EINVAL,
                            "output \"%s\": `shared_memory_byte_size` is %" PRId64
                            ", expected at least %" PRId64,
                            port->name, output->place.bytes, needed);
    }
    return CVD_OK;
}
