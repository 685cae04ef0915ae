#include "server/kserve/response_writer.h"

#include "base/arith.h"
#include "base/escape.h"
#include "base/half.h"
#include "server/kserve/number.h"
#include "tasks/top_k.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static void put(cvd_text *out, const char *literal)
{
    cvd_text_append(out, literal, strlen(literal));
}

static void put_shape(cvd_text *out, const cvd_shape *shape, int first_axis)
{
    put(out, ",\"shape\":[");
    for (int axis = first_axis; axis < shape->rank; axis++)
        cvd_text_printf(out, "%s%" PRId64, axis > first_axis ? "," : "", shape->dims[axis]);
    put(out, "]");
}

/* One output of one request. */
typedef struct {
    const cvd_model *model;
    const cvd_wanted_output *wanted;
    const float *values;
    int64_t rows, row_elements;
    cvd_text *json, *binary;
    cvd_checkpoint checkpoint;
} output_writer;

/* Whether to write the element of that index. A long reply is given up once its caller has left,
 * and a short one never asks. */
static bool goes_on(const output_writer *w, int64_t index)
{
    enum { ELEMENTS_PER_CHECK = 1 << 16 };
    cvd_error unused;
    if (index > 0 && index % ELEMENTS_PER_CHECK == 0 && cvd_checkpoint_pass(w->checkpoint, &unused))
        w->json->failed = true;
    return !w->json->failed;
}

cvd_shape cvd_output_shape(const cvd_graph *graph, const cvd_port *port, int64_t rows)
{
    cvd_shape shape = *cvd_port_shape(port);
    for (int axis = 0; axis < shape.rank; axis++) {
        if (shape.dims[axis] == CVD_BATCH) {
            shape.dims[axis] = rows;
            return shape;
        }
    }
    const int64_t images = cvd_max(graph->inputs[0].shape.dims[0], 1);
    if ((shape.rank > 0 && shape.dims[0] == images) || shape.rank == CVD_MAX_RANK) {
        shape.dims[0] = rows * shape.dims[0];
    } else if (rows > 1) {
        memmove(shape.dims + 1, shape.dims, (size_t)shape.rank++ * sizeof *shape.dims);
        shape.dims[0] = rows;
    }
    return shape;
}

static void put_tensor(const output_writer *w, const cvd_port *port)
{
    const cvd_shape shape = cvd_output_shape(w->model->graph, port, w->rows);
    const int64_t count = w->rows * w->row_elements;
    cvd_text_printf(w->json, ",\"datatype\":\"%s\"", cvd_output_datatype(port));
    put_shape(w->json, &shape, 0);
    if (w->wanted->place.region)
        return;
    if (w->wanted->binary) {
        cvd_output_append_raw(w->binary, port, w->values, (int)w->rows);
        return;
    }
    put(w->json, ",\"data\":[");
    for (int64_t i = 0; i < count && goes_on(w, i); i++) {
        put(w->json, i ? "," : "");
        if (port->integer)
            cvd_text_printf(w->json, "%" PRId64, cvd_output_integer(w->values[i]));
        else if (port->declared.half)
            cvd_number_append(w->json, cvd_half_to_float(cvd_half_from_float(w->values[i])));
        else
            cvd_number_append(w->json, w->values[i]);
    }
    put(w->json, "]");
}

/* "score:index:label". Some clients need the label, so the index stands in for a missing one. */
static void put_class(const output_writer *w, const cvd_class *best, int64_t classes, bool first)
{
    cvd_text text = {0};
    cvd_text_printf(&text, "%f:%" PRId64 ":", (double)best->score, best->index);
    const char *label = cvd_model_label(w->model, w->wanted->port, classes, best->index);
    if (label)
        put(&text, label);
    else
        cvd_text_printf(&text, "%" PRId64, best->index);
    const uint32_t length = (uint32_t)text.length;
    if (text.failed) {
        w->json->failed = true;
    } else if (w->wanted->binary) {
        cvd_text_append(w->binary, &length, sizeof length);
        cvd_text_append(w->binary, text.data, text.length);
    } else {
        put(w->json, first ? "" : ",");
        cvd_json_append_string(w->json, text.data);
    }
    cvd_text_free(&text);
}

/* As in Triton, an output without a batch axis is ranked as a whole, however many rows it had. */
static void put_classes(const output_writer *w)
{
    const bool by_row = cvd_model_shows_batch(w->model);
    const int64_t rows = by_row ? w->rows : 1, classes = w->rows * w->row_elements / rows;
    const int64_t count = cvd_min(w->wanted->classes, classes);
    cvd_class *best = calloc(2 * (size_t)count, sizeof *best);
    if (!best) {
        w->json->failed = true;
        return;
    }
    put(w->json, ",\"datatype\":\"BYTES\"");
    put_shape(w->json, &(cvd_shape){2, {rows, count}}, by_row ? 0 : 1);
    put(w->json, w->wanted->binary ? "" : ",\"data\":[");
    for (int64_t row = 0; row < rows && !w->json->failed; row++) {
        cvd_top_k(w->values + row * classes, classes, best, count);
        for (int64_t i = 0; i < count && goes_on(w, row * count + i); i++)
            put_class(w, &best[i], classes, row == 0 && i == 0);
    }
    put(w->json, w->wanted->binary ? "" : "]");
    free(best);
}

void cvd_encode_reply_start(cvd_text *out, const cvd_served_model *served)
{
    put(out, "{\"model_name\":");
    cvd_json_append_string(out, served->name);
    cvd_text_printf(out, ",\"model_version\":\"%" PRId64 "\"", served->version);
}

void cvd_encode_outputs(cvd_text *out, cvd_text *binary, const cvd_model *model,
                        const cvd_call_header *header, const float *const *outputs)
{
    put(out, ",\"outputs\":[");
    for (int i = 0; i < header->output_count; i++) {
        const cvd_wanted_output *wanted = &header->outputs[i];
        const cvd_port *port = &model->graph->outputs[wanted->port];
        const cvd_shape *shape = &port->shape;
        const output_writer writer = {.model = model,
                                      .wanted = wanted,
                                      .values = outputs[wanted->port],
                                      .rows = header->rows,
                                      .row_elements = cvd_shape_elements(shape),
                                      .json = out,
                                      .binary = binary,
                                      .checkpoint = header->checkpoint};
        const size_t binary_start = binary->length;
        put(out, i ? ",{\"name\":" : "{\"name\":");
        cvd_json_append_string(out, port->name);
        if (wanted->classes > 0)
            put_classes(&writer);
        else
            put_tensor(&writer, port);
        /* Triton's C++ client rejects an output whose parameters lack this one. */
        if (wanted->binary)
            cvd_text_printf(out, ",\"parameters\":{\"binary_data_size\":%zu}",
                            binary->length - binary_start);
        put(out, "}");
    }
    put(out, "]");
}

size_t cvd_encode_inference(cvd_text *out, const cvd_served_model *served, const cvd_model *model,
                            const cvd_call_header *header, const float *const *outputs)
{
    cvd_encode_reply_start(out, served);
    if (header->id) {
        put(out, ",\"id\":");
        cvd_json_append_string(out, header->id);
    }
    cvd_text binary = {0};
    cvd_encode_outputs(out, &binary, model, header, outputs);
    put(out, "}");
    const size_t json_bytes = out->length;
    cvd_text_append(out, binary.data, binary.length);
    out->failed |= binary.failed;
    cvd_text_free(&binary);
    return json_bytes;
}
