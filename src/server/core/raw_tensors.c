/* The bytes of an inference's tensors: their sizes, and the conversion of numbers to them. */
#include "server/core/call_header.h"

#include "base/arith.h"
#include "graph/integer.h"
#include "graph/open_axes.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "raw tensors are little-endian");

int64_t cvd_max_input_elements(const cvd_model *model, int max_batch)
{
    int64_t most = 0;
    for (int i = 0; model->open && i < model->graph->input_count; i++)
        most += model->open->inputs[i].most_elements;
    for (; model; model = model->next_shape) {
        int64_t elements = 0;
        for (int i = 0; i < model->graph->input_count; i++)
            elements += cvd_shape_elements(&model->graph->inputs[i].shape);
        most = cvd_max(most, elements);
    }
    return most * max_batch;
}

/* Whether the nesting is the shape with some neighbouring axes merged. Their products are equal. */
static bool nesting_fits(const cvd_shape *nesting, const cvd_shape *shape)
{
    int64_t nested = 1, outer = 1;
    for (int level = 0, axis = 0; level < nesting->rank; level++) {
        nested *= nesting->dims[level];
        while (outer < nested && axis < shape->rank)
            outer *= shape->dims[axis++];
        if (outer != nested)
            return false;
    }
    return true;
}

static cvd_status check_halves(const cvd_tensor_contents *contents, cvd_error *err)
{
    const float overflow = 65520;
    for (int64_t i = 0; i < contents->count; i++) {
        const float x = contents->numbers[i];
        if (isfinite(x) && fabsf(x) >= overflow)
            return cvd_fail(err, CVD_EINVAL,
                            "element %" PRId64
                            " of `data` is %g, expected a number that fits in FP16",
                            i, (double)x);
    }
    return CVD_OK;
}

static cvd_status check_integers(const cvd_tensor_contents *contents, const cvd_type_facts *type,
                                 cvd_error *err)
{
    for (int64_t i = 0; i < contents->count; i++) {
        const bool whole = !contents->numbers || i + 1 != contents->first_fraction;
        const int64_t x =
            contents->integers ? contents->integers[i] : cvd_truncate(contents->numbers[i]);
        if (whole && x >= type->least && x <= type->most)
            continue;
        char found[32];
        if (whole)
            snprintf(found, sizeof found, "%" PRId64, x);
        else if (contents->numbers[i] == truncf(contents->numbers[i]))
            snprintf(found, sizeof found, "near %g", (double)contents->numbers[i]);
        else
            snprintf(found, sizeof found, "%g", (double)contents->numbers[i]);
        return cvd_fail(err, CVD_EINVAL,
                        "element %" PRId64 " of `data` is %s, expected a whole number from %" PRId64
                        " to %" PRId64 " for %s",
                        i, found, type->least, type->most, type->name);
    }
    return CVD_OK;
}

cvd_status cvd_input_take_contents(cvd_sent_input *input, const cvd_tensor_contents *contents,
                                   const cvd_shape *shape, cvd_error *err)
{
    const cvd_type_facts *type = cvd_type_of(input->type);
    const bool integer = cvd_type_is_integer(input->type);
    if (contents->string_count > 0)
        return cvd_fail(err, CVD_EINVAL, "`data` has strings, expected numbers for %s", type->name);
    if (contents->first_truth > 0 && input->type != CVD_TYPE_BOOL)
        return cvd_fail(err, CVD_EINVAL,
                        "element %" PRId64 " of `data` is true or false, expected a number for %s",
                        contents->first_truth - 1, type->name);
    if (contents->count != input->elements)
        return cvd_fail(err, CVD_EINVAL,
                        "`data` has %" PRId64 " numbers, expected %" PRId64 " for shape %s",
                        contents->count, input->elements, cvd_shape_format(shape).text);
    if (contents->count == 0)
        return CVD_OK;
    if (!nesting_fits(&contents->nesting, shape))
        return cvd_fail(err, CVD_EINVAL, "`data` is nested as %s, expected %s or a flat array",
                        cvd_shape_format(&contents->nesting).text, cvd_shape_format(shape).text);
    if (!contents->numbers && !(integer && contents->integers))
        return cvd_fail(err, CVD_EINVAL, "the request has more numbers than the model takes");
    input->numbers = contents->numbers;
    input->integers = integer ? contents->integers : NULL;
    if (integer)
        return check_integers(contents, type, err);
    return input->type == CVD_TYPE_FLOAT16 ? check_halves(contents, err) : CVD_OK;
}

static void write_numbers(cvd_call_header *header, const cvd_sent_input *input)
{
    const int64_t total = input->elements, width = (int64_t)cvd_type_bytes(input->type);
    header->written_bytes += total * width;
    if (input->type == CVD_TYPE_FLOAT) {
        header->write(header->context, input->port, 0, input->numbers, (size_t)(total * width));
        return;
    }
    enum { BLOCK = 2048 };
    union {
        uint16_t of_two_bytes[BLOCK];
        uint32_t of_four_bytes[BLOCK];
        int64_t of_eight_bytes[BLOCK];
    } block;
    for (int64_t first = 0; first < total; first += BLOCK) {
        const int64_t count = cvd_min(total - first, BLOCK);
        for (int64_t i = 0; i < count; i++) {
            if (input->integers)
                cvd_dense_put_integer(&block, input->type, i, input->integers[first + i]);
            else
                cvd_dense_put_float(&block, input->type, i, input->numbers[first + i]);
        }
        header->write(header->context, input->port, (size_t)(first * width), &block,
                      (size_t)(count * width));
    }
}

void cvd_call_header_start_writing(cvd_call_header *header, cvd_input_writer *write, void *context)
{
    header->write = write;
    header->context = context;
    for (int i = 0; i < header->input_count; i++) {
        cvd_sent_input *input = &header->inputs[i];
        if (input->numbers || input->integers)
            write_numbers(header, input);
        input->numbers = NULL;
        input->integers = NULL;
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

cvd_status cvd_check_place_size(const cvd_shared_place *place, int64_t needed_bytes, cvd_error *err)
{
    if (place->bytes >= needed_bytes)
        return CVD_OK;
    return cvd_fail(err, CVD_EINVAL,
                    "`shared_memory_byte_size` is %" PRId64 ", expected at least %" PRId64,
                    place->bytes, needed_bytes);
}

cvd_status cvd_call_header_check_places(const cvd_call_header *header, const cvd_graph *graph,
                                        cvd_error *err)
{
    for (int i = 0; i < header->output_count; i++) {
        const cvd_wanted_output *output = &header->outputs[i];
        const cvd_port *port = &graph->outputs[output->port];
        if (output->place.region && !port->counted_by &&
            cvd_check_place_size(&output->place, cvd_output_capacity_bytes(port, header->rows),
                                 err))
            return cvd_wrap(err, "output \"%s\"", port->name);
    }
    return CVD_OK;
}
