/* The ModelInferResponse. Its tensors are always raw, as Triton's are. */
#include "server/grpc/infer_message.h"

#include "server/kserve/response_writer.h"

#include <inttypes.h>
#include <stdio.h>

enum { MODEL_NAME = 1, MODEL_VERSION, ID, OUTPUTS = 5, RAW_OUTPUTS };
enum { NAME = 1, DATATYPE, SHAPE };

static void put_description(cvd_text *out, const char *name, const char *datatype,
                            const cvd_shape *shape)
{
    const size_t opened = cvd_proto_open(out, OUTPUTS);
    cvd_proto_put_string(out, NAME, name);
    cvd_proto_put_string(out, DATATYPE, datatype);
    for (int axis = 0; axis < shape->rank; axis++)
        cvd_proto_put_number(out, SHAPE, (uint64_t)shape->dims[axis]);
    cvd_proto_close(out, opened);
}

/* Clients pair the two lists by position, so an output in shared memory has empty raw contents. */
void cvd_infer_reply_write(cvd_text *out, const cvd_served_model *served, const cvd_model *model,
                           const cvd_call_header *header, const cvd_output *outputs)
{
    char version[24];
    snprintf(version, sizeof version, "%" PRId64, served->version);
    cvd_proto_put_string(out, MODEL_NAME, served->name);
    cvd_proto_put_string(out, MODEL_VERSION, version);
    if (header->id && *header->id)
        cvd_proto_put_string(out, ID, header->id);
    for (int i = 0; i < header->output_count; i++) {
        const cvd_wanted_output *wanted = &header->outputs[i];
        const cvd_output *output = &outputs[wanted->port];
        const char *name = model->graph->outputs[wanted->port].name;
        if (wanted->classes > 0) {
            const size_t opened = cvd_proto_open(out, RAW_OUTPUTS);
            const cvd_shape shape = cvd_encode_classes(out, model, header, wanted, output);
            cvd_proto_close(out, opened);
            put_description(out, name, "BYTES", &shape);
        } else {
            put_description(out, name, cvd_type_of(output->type)->name, &output->shape);
            cvd_proto_put_bytes(out, RAW_OUTPUTS, output->data,
                                wanted->place.region ? 0 : cvd_output_bytes(output));
        }
    }
}
