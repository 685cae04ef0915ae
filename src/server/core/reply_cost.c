#include "server/core/reply_cost.h"

#include "base/arith.h"

/* Work, in rough multiples of copying a byte. */
enum { RANK = 8, PRINT = 256, COMPRESS = 128, QUICK = 2 << 20 };
/* The longest number with its comma, and a class with a usual label and its place in the ranking.
 */
enum { FLOAT_BYTES = 16, INTEGER_BYTES = 21, CLASS_BYTES = 160 };

cvd_reply_cost cvd_reply_cost_of(const cvd_graph *graph, const cvd_request_header *envelope,
                                 bool compressed)
{
    int64_t work = 0, result_bytes = 0, reply_bytes = 0;
    for (int i = 0; i < envelope->output_count; i++) {
        const cvd_wanted_output *output = &envelope->outputs[i];
        const cvd_port *port = &graph->outputs[output->port];
        const int64_t elements = envelope->rows * cvd_shape_elements(&port->shape);
        const int64_t bytes = cvd_output_bytes(port, envelope->rows);
        result_bytes += elements * (int64_t)sizeof(float);
        if (output->classes > 0) {
            const int64_t classes =
                cvd_min(elements, cvd_min(elements, output->classes) * envelope->rows);
            work += bytes * RANK + classes * 8 * PRINT;
            reply_bytes += classes * CLASS_BYTES;
        } else if (output->place.region) {
            work += bytes;
            reply_bytes += bytes;
        } else {
            work += bytes * ((output->binary ? 1 : PRINT) + (compressed ? COMPRESS : 0));
            /* Binary tensors are gathered apart, and then copied behind the JSON. */
            reply_bytes += output->binary
                               ? 2 * bytes
                               : elements * (port->integer ? INTEGER_BYTES : FLOAT_BYTES);
        }
    }
    return (cvd_reply_cost){.result_bytes = result_bytes,
                            .encoding_bytes =
                                result_bytes + reply_bytes + (compressed ? reply_bytes / 2 : 0),
                            .slow = work > QUICK};
}
