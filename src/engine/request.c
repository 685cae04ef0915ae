#include "engine/internal.h"

#include "base/arith.h"
#include "base/clock.h"
#include "base/wait.h"
#include "engine/stream_copy.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

static const cvd_row_layout *layout_of(const cvd_request *request)
{
    return &request->instance->networks[0].layout;
}

static size_t image_bytes(const cvd_request *request, int input)
{
    return layout_of(request)->inputs[input].image_elements *
           cvd_type_bytes(request->forms[input].type);
}

static size_t image_count(const cvd_request *request, int input)
{
    return (size_t)request->ticket.rows * (size_t)layout_of(request)->inputs[input].images;
}

static size_t slot_bytes(const cvd_request *request)
{
    return layout_of(request)->slot_bytes >> request->halvings;
}

/* Where an image lies, counted over all rows. */
static char *image_memory(const cvd_request *request, int input, size_t image)
{
    const cvd_row_part *part = &layout_of(request)->inputs[input];
    return request->slots + image / (size_t)part->images * slot_bytes(request) +
           (cvd_row_image_offset(part, image % (size_t)part->images) >> request->halvings);
}

cvd_staged_row cvd_request_row(const cvd_request *request, int row)
{
    return (cvd_staged_row){request->slots + (size_t)row * slot_bytes(request), request->forms,
                            request->halvings};
}

/* Pixels take a quarter of the room of floats. With several inputs, the later ones' types may not
 * be known yet. */
static int count_halvings(const cvd_request *request)
{
    const size_t width = cvd_type_bytes(request->forms[0].type);
    return layout_of(request)->input_count != 1 || width >= sizeof(float) ? 0 : width == 2 ? 1 : 2;
}

/* Finds memory for the rows. Without any, writes are dropped and the submission fails. */
static bool place(cvd_request *request)
{
    cvd_ticket *ticket = &request->ticket;
    if (request->placed)
        return request->slots;
    request->placed = true;
    request->halvings = count_halvings(request);
    ticket->bytes =
        (size_t)cvd_round_up(ticket->rows * (int64_t)slot_bytes(request), CVD_ALIGNMENT);
    cvd_scheduler_stage(request->instance->engine->scheduler, ticket, false);
    if (!ticket->staged)
        request->spill = aligned_alloc(CVD_ALIGNMENT, ticket->bytes);
    request->slots = ticket->staged ? ticket->staged : request->spill;
    return request->slots;
}

static void copy_in(const cvd_request *request, char *to, const void *from, size_t bytes)
{
    if (request->ticket.bypasses_cache)
        cvd_stream_copy(to, from, bytes);
    else
        memcpy(to, from, bytes);
}

static bool allocate(cvd_request *request)
{
    const cvd_row_layout *layout = layout_of(request);
    const size_t rows = (size_t)request->ticket.rows;
    for (int i = 0; i < cvd_served_output_count(request->instance->model->graph); i++) {
        request->output_memory[i] =
            malloc(rows * cvd_row_output_bytes(&layout->outputs[i]) + 1); /* never 0 */
        if (!request->output_memory[i])
            return false;
    }
    return true;
}

cvd_status cvd_request_create(cvd_request **out, cvd_instance *instance, int rows, cvd_error *err)
{
    const int max_batch = instance->info.options.max_batch;
    if (rows < 1 || rows > max_batch)
        return cvd_fail(err, CVD_EINVAL, "a request has 1 to %d rows, not %d", max_batch, rows);
    const size_t outputs = (size_t)instance->model->graph->output_count;
    cvd_request *request = calloc(1, sizeof *request + outputs * sizeof(cvd_output));
    if (request) {
        request->instance = cvd_instance_retain(instance);
        request->ticket = (cvd_ticket){.queue = &instance->queue, .rows = rows};
    }
    if (!request || !allocate(request)) {
        cvd_request_destroy(request);
        return cvd_fail(err, CVD_ENOMEM, "no host memory for a request of %d rows", rows);
    }
    *out = request;
    return CVD_OK;
}

void cvd_request_destroy(cvd_request *request)
{
    if (!request)
        return;
    cvd_scheduler_abandon(request->instance->engine->scheduler, &request->ticket);
    for (int i = 0; i < layout_of(request)->output_count; i++)
        free(request->output_memory[i]);
    free(request->spill);
    cvd_instance_release(request->instance);
    free(request);
}

void cvd_request_set_input(cvd_request *request, int input, cvd_type type, bool channels_last)
{
    assert(input >= 0 && input < layout_of(request)->input_count);
    request->forms[input] = (cvd_input_form){type, channels_last};
    assert(!request->placed || count_halvings(request) >= request->halvings);
}

void cvd_request_skip_output(cvd_request *request, int output)
{
    assert(output >= 0 && output < layout_of(request)->output_count);
    free(request->output_memory[output]);
    request->output_memory[output] = NULL;
}

void cvd_request_write(cvd_request *request, int input, size_t offset_bytes, const void *bytes,
                       size_t count)
{
    const size_t per_image = image_bytes(request, input);
    assert(offset_bytes + count <= image_count(request, input) * per_image);
    if (count == 0 || !place(request))
        return;
    request->written_bytes[input] += count;
    for (size_t copied = 0; copied < count;) {
        const size_t image = (offset_bytes + copied) / per_image;
        const size_t within = (offset_bytes + copied) % per_image;
        const size_t piece =
            count - copied < per_image - within ? count - copied : per_image - within;
        copy_in(request, image_memory(request, input, image) + within, (const char *)bytes + copied,
                piece);
        copied += piece;
    }
}

void cvd_request_reverse_colours(cvd_request *request, int input, size_t step)
{
    const size_t bytes = image_bytes(request, input);
    assert(request->forms[input].type == CVD_TYPE_UINT8 && bytes % (CVD_COLOURS * step) == 0);
    for (size_t image = 0; request->slots && image < image_count(request, input); image++) {
        char *pixels = image_memory(request, input, image);
        for (char *first = pixels; first < pixels + bytes; first += CVD_COLOURS * step) {
            for (size_t i = 0; i < step; i++) {
                const char red = first[i];
                first[i] = first[2 * step + i];
                first[2 * step + i] = red;
            }
        }
    }
}

/* Staging still holds its last user's rows, which an unwritten part would leak into this result. */
static cvd_status check_complete(const cvd_request *request, cvd_error *err)
{
    for (int i = 0; i < layout_of(request)->input_count; i++) {
        const size_t expected = image_count(request, i) * image_bytes(request, i);
        if (request->written_bytes[i] < expected)
            return cvd_fail(err, CVD_EINVAL, "input %s has %zu of its %zu bytes",
                            request->instance->model->graph->inputs[i].name,
                            request->written_bytes[i], expected);
    }
    return CVD_OK;
}

/* A GPU reads ordinary memory more slowly, and keeps a worker waiting meanwhile. */
static void try_to_leave_spill(cvd_request *request)
{
    cvd_ticket *ticket = &request->ticket;
    cvd_scheduler_stage(request->instance->engine->scheduler, ticket, true);
    if (!ticket->staged)
        return;
    copy_in(request, ticket->staged, request->spill, ticket->bytes);
    free(request->spill);
    request->spill = NULL;
    request->slots = ticket->staged;
}

cvd_status cvd_request_submit(cvd_request *request, const cvd_submission *submission,
                              cvd_error *err)
{
    const cvd_engine *engine = request->instance->engine;
    cvd_ticket *ticket = &request->ticket;
    if (!place(request))
        return cvd_fail(err, CVD_ENOMEM, "no host memory for a request of %d rows", ticket->rows);
    CVD_TRY(check_complete(request, err));
    if (request->spill && engine->offloads)
        try_to_leave_spill(request);
    request->submission = *submission;
    ticket->submitted_ns = cvd_now_ns();
    ticket->deadline_ns = submission->deadline_ns ? submission->deadline_ns : CVD_NEVER;
    ticket->rank = submission->priority ? submission->priority : UINT64_MAX;
    ticket->upload_bytes = 0;
    for (int i = 0; i < layout_of(request)->input_count; i++)
        ticket->upload_bytes += request->written_bytes[i];
    return cvd_scheduler_admit(engine->scheduler, ticket, err);
}

void cvd_request_deliver(cvd_request *request, bool was_parked)
{
    cvd_scheduler *scheduler = request->instance->engine->scheduler;
    const cvd_submission *submission = &request->submission;
    free(request->spill);
    request->spill = request->slots = NULL;
    const bool has_room = !submission->has_room || submission->has_room(submission->context);
    if (was_parked)
        cvd_scheduler_unpark(scheduler, &request->ticket, has_room);
    else if (!has_room)
        cvd_scheduler_park(scheduler, &request->ticket);
    if (has_room)
        submission->done(submission->context);
}

void cvd_request_fail(cvd_request *request, const cvd_error *err)
{
    request->error = *err;
    request->result.error = &request->error;
}

void cvd_request_expire(cvd_request *request)
{
    cvd_error err;
    cvd_error_set(&err, CVD_EBUSY, "the timeout expired after %.1f ms in the queue",
                  cvd_seconds_since(request->ticket.submitted_ns) * 1e3);
    cvd_request_fail(request, &err);
}

const cvd_result *cvd_request_result(const cvd_request *request)
{
    return &request->result;
}

const char *cvd_non_finite_hint(cvd_precision precision)
{
    return precision == CVD_FP16 || cvd_precision_is_quantised(precision)
               ? "fp16 overflows past 65504, so check that the input is normalised, or use "
                 "--precision bf16 or tf32"
               : "check the input and the weights";
}
