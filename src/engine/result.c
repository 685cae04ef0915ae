/* Takes one request's rows out of a batch's outputs. Whatever is wrong with them fails that request
 * alone. */
#include "engine/internal.h"

#include <inttypes.h>
#include <string.h>

/* Where a request's rows lie in the last run of an executable. */
typedef struct {
    const cvd_graph *graph;
    const cvd_row_layout *layout;
    const cvd_executable *executable;
    int first_row, rows;
    int rows_before; /* that the request took from earlier runs */
} source;

static const void *rows_of(const source *from, int output)
{
    return (const char *)cvd_executable_output(from->executable, output) +
           (size_t)from->first_row * cvd_row_output_bytes(&from->layout->outputs[output]);
}

static cvd_status pass_checks(const source *from, int output, cvd_error *err)
{
    const size_t checks = cvd_row_part_elements(&from->layout->outputs[output]);
    const char *truths = rows_of(from, output);
    const char *failed = memchr(truths, 0, (size_t)from->rows * checks);
    if (!failed)
        return CVD_OK;
    const size_t index = (size_t)(failed - truths);
    const char *message = from->graph->outputs[output].checks;
    for (size_t i = 0; i < index % checks; i++)
        message += strcspn(message, "\n") + 1;
    cvd_error_set(err, CVD_EINVAL, "%.*s", (int)strcspn(message, "\n"), message);
    return from->rows_before + from->rows > 1
               ? cvd_wrap(err, "row %zu", (size_t)from->rows_before + index / checks)
               : CVD_EINVAL;
}

static cvd_status read_count(const source *from, const cvd_port *port, int64_t *size,
                             cvd_error *err)
{
    const int64_t *counts = rows_of(from, cvd_graph_find_count(from->graph, port));
    const int64_t capacity = port->shape.dims[port->counted_axis];
    for (int row = 0; row < from->rows; row++) {
        if (counts[row] < 0 || counts[row] > capacity)
            return cvd_fail(err, CVD_EINVAL,
                            "axis %d of output \"%s\" would have size %" PRId64
                            ", but its capacity is %" PRId64,
                            port->counted_axis, port->name, counts[row], capacity);
        CVD_TRY(cvd_output_check_sizes(port, counts[0], counts[row], err));
    }
    *size = counts[0];
    return CVD_OK;
}

/* Keeps the first `size` places along the counted axis. */
static void copy_counted(char *to, const char *from, const cvd_port *port, int rows, int64_t size)
{
    size_t runs = (size_t)rows, step_bytes = cvd_type_bytes(port->type);
    for (int axis = 0; axis < port->shape.rank; axis++) {
        const int64_t length = port->shape.dims[axis];
        if (axis != port->counted_axis && length != CVD_BATCH)
            *(axis < port->counted_axis ? &runs : &step_bytes) *= (size_t)length;
    }
    const size_t kept_bytes = (size_t)size * step_bytes;
    const size_t run_bytes = (size_t)port->shape.dims[port->counted_axis] * step_bytes;
    for (size_t run = 0; kept_bytes > 0 && run < runs; run++)
        memcpy(to + run * kept_bytes, from + run * run_bytes, kept_bytes);
}

static cvd_status take_output(cvd_request *request, const source *from, int index, cvd_error *err)
{
    const cvd_port *port = &from->graph->outputs[index];
    cvd_output *whole = &request->outputs[index];
    int64_t size = 0;
    if (port->counted_by)
        CVD_TRY(read_count(from, port, &size, err));
    if (from->rows_before > 0)
        CVD_TRY(cvd_output_check_sizes(port, whole->counted_size, size, err));
    char *to = (char *)request->output_memory[index] + cvd_output_bytes(whole);
    cvd_output part = cvd_output_describe(from->graph, port, from->rows, size);
    part.data = to;
    if (port->counted_by)
        copy_counted(to, rows_of(from, index), port, from->rows, size);
    else
        memcpy(to, rows_of(from, index), cvd_output_bytes(&part));
    request->result.non_finite |= !cvd_output_is_finite(&part);
    *whole = from->rows_before > 0
                 ? cvd_output_describe(from->graph, port, from->rows_before + from->rows, size)
                 : part;
    whole->data = request->output_memory[index];
    return CVD_OK;
}

cvd_status cvd_request_take_outputs(cvd_request *request, const cvd_executable *executable,
                                    int first_row, cvd_error *err)
{
    const cvd_network *network = &request->instance->networks[0];
    const cvd_graph *graph = network->plans.graph;
    const source from = {graph,     &network->layout,          executable,
                         first_row, request->ticket.part_rows, request->ticket.rows_done};
    for (int i = cvd_served_output_count(graph); i < graph->output_count; i++)
        if (graph->outputs[i].checks)
            CVD_TRY(pass_checks(&from, i, err));
    for (int i = 0; i < graph->output_count; i++)
        if (request->output_memory[i])
            CVD_TRY(take_output(request, &from, i, err));
    request->result.outputs = request->outputs;
    return CVD_OK;
}
