/* response_parts.h: the pieces of JSON that response_writer.c and metadata.c both write. */
#pragma once

#include "base/escape.h"
#include "server/kserve/tensor_spec.h"

#include <inttypes.h>
#include <string.h>

static inline void put(cvd_text *out, const char *literal)
{
    cvd_text_append(out, literal, strlen(literal));
}

/* Starts the index-th object of a list, or a lone one, with its name. */
static inline void open_named(cvd_text *out, int index, const char *name)
{
    put(out, index ? ",{\"name\":" : "{\"name\":");
    cvd_json_append_string(out, name);
}

static inline void put_dims(cvd_text *out, const char *key, const cvd_shape *shape, int first_axis)
{
    cvd_text_printf(out, ",\"%s\":[", key);
    for (int axis = first_axis; axis < shape->rank; axis++)
        cvd_text_printf(out, "%s%" PRId64, axis > first_axis ? "," : "", shape->dims[axis]);
    put(out, "]");
}

static inline const char *datatype_of(const cvd_port *port, bool is_input)
{
    if (is_input)
        return cvd_datatype_name(cvd_input_type(port));
    return port->integer ? "INT64" : port->declared.half ? "FP16" : "FP32";
}
