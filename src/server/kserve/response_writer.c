#include "server/kserve/response_writer.h"

#include "base/arith.h"
#include "base/escape.h"
#include "server/kserve/number.h"
#include "server/kserve/ranking.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static void put(cvd_text *out, const char *literal)
{
    cvd_text_append(out, literal, strlen(literal));
}

static void put_shape(cvd_text *out, const cvd_shape *shape)
{
    put(out, ",\"shape\":[");
    for (int axis = 0; axis < shape->rank; axis++)
        cvd_text_printf(out, "%s%" PRId64, axis > 0 ? "," : "", shape->dims[axis]);
    put(out, "]");
}

/* One output of one request. */
typedef struct {
    const cvd_model *model;
    const cvd_wanted_output *wanted;
    const cvd_output *output;
    int64_t rows;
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

static void put_element(cvd_text *out, const cvd_output *output, int64_t i)
{
    if (output->type == CVD_TYPE_BOOL)
        put(out, cvd_dense_integer(output->data, output->type, i) ? "true" : "false");
    else if (cvd_type_is_integer(output->type))
        cvd_text_printf(out, "%" PRId64, cvd_dense_integer(output->data, output->type, i));
    else
        cvd_number_append(out, cvd_dense_float(output->data, output->type, i));
}

static void put_tensor(const output_writer *w)
{
    const cvd_output *output = w->output;
    cvd_text_printf(w->json, ",\"datatype\":\"%s\"", cvd_type_of(output->type)->name);
    put_shape(w->json, &output->shape);
    if (w->wanted->place.region)
        return;
    if (w->wanted->binary) {
        cvd_text_append(w->binary, output->data, cvd_output_bytes(output));
        return;
    }
    put(w->json, ",\"data\":[");
    for (int64_t i = 0; i < output->count && goes_on(w, i); i++) {
        put(w->json, i ? "," : "");
        put_element(w->json, output, i);
    }
    put(w->json, "]");
}

/* "score:index:label". Some clients need the label, so the index stands in for a missing one. */
static void put_class(const output_writer *w, const cvd_class *best, int64_t row, int64_t classes,
                      bool first)
{
    cvd_text text = {0};
    cvd_output_append_score(&text, w->output, row * classes + best->index);
    cvd_text_printf(&text, ":%" PRId64 ":", best->index);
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
static cvd_shape shape_of_classes(const output_writer *w)
{
    if (cvd_model_shows_batch(w->model))
        return (cvd_shape){2, {w->rows, cvd_min(w->wanted->classes, w->output->count / w->rows)}};
    return (cvd_shape){1, {cvd_min(w->wanted->classes, w->output->count)}};
}

static void put_best_classes(const output_writer *w, const cvd_shape *shape)
{
    const int64_t rows = shape->rank == 2 ? w->rows : 1, classes = w->output->count / rows;
    const int64_t count = shape->dims[shape->rank - 1];
    cvd_class *best = calloc(2 * (size_t)count + 1, sizeof *best);
    w->json->failed |= !best;
    for (int64_t row = 0; best && row < rows && !w->json->failed; row++) {
        w->json->failed |= !cvd_output_top_k(w->output, row * classes, classes, best, count);
        for (int64_t i = 0; i < count && goes_on(w, row * count + i); i++)
            put_class(w, &best[i], row, classes, row == 0 && i == 0);
    }
    free(best);
}

static void put_classes(const output_writer *w)
{
    const cvd_shape shape = shape_of_classes(w);
    put(w->json, ",\"datatype\":\"BYTES\"");
    put_shape(w->json, &shape);
    put(w->json, w->wanted->binary ? "" : ",\"data\":[");
    put_best_classes(w, &shape);
    put(w->json, w->wanted->binary ? "" : "]");
}

cvd_shape cvd_encode_classes(cvd_text *out, const cvd_model *model, const cvd_call_header *header,
                             const cvd_wanted_output *wanted, const cvd_output *output)
{
    const output_writer writer = {
        model, wanted, output, header->rows, out, out, header->checkpoint};
    const cvd_shape shape = shape_of_classes(&writer);
    put_best_classes(&writer, &shape);
    return shape;
}

void cvd_encode_reply_start(cvd_text *out, const cvd_served_model *served)
{
    put(out, "{\"model_name\":");
    cvd_json_append_string(out, served->name);
    cvd_text_printf(out, ",\"model_version\":\"%" PRId64 "\"", served->version);
}

void cvd_encode_outputs(cvd_text *out, cvd_text *binary, const cvd_model *model,
                        const cvd_call_header *header, const cvd_output *outputs)
{
    put(out, ",\"outputs\":[");
    for (int i = 0; i < header->output_count; i++) {
        const cvd_wanted_output *wanted = &header->outputs[i];
        const cvd_port *port = &model->graph->outputs[wanted->port];
        const output_writer writer = {.model = model,
                                      .wanted = wanted,
                                      .output = &outputs[wanted->port],
                                      .rows = header->rows,
                                      .json = out,
                                      .binary = binary,
                                      .checkpoint = header->checkpoint};
        const size_t binary_start = binary->length;
        put(out, i ? ",{\"name\":" : "{\"name\":");
        cvd_json_append_string(out, port->name);
        if (wanted->classes > 0)
            put_classes(&writer);
        else
            put_tensor(&writer);
        /* Triton's C++ client rejects an output whose parameters lack this one. */
        if (wanted->binary)
            cvd_text_printf(out, ",\"parameters\":{\"binary_data_size\":%zu}",
                            binary->length - binary_start);
        put(out, "}");
    }
    put(out, "]");
}

size_t cvd_encode_inference(cvd_text *out, const cvd_served_model *served, const cvd_model *model,
                            const cvd_call_header *header, const cvd_output *outputs)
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
