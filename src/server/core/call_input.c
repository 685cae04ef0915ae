/* An inference's way from its descriptors to the engine's queue. Work that would keep an I/O thread
 * from its other connections for more than about half a millisecond goes to a thread pool. */
#include "server/core/call_internal.h"

#include "base/arith.h"
#include "base/clock.h"

static cvd_status create_request(cvd_call *call, const cvd_model *shape, cvd_error *err)
{
    const cvd_call_header *header = call->header;
    if (cvd_call_info(call)->model != shape)
        call->instance = cvd_instance_for_shape(call->instance, shape);
    CVD_TRY(cvd_request_create(&call->request, call->instance, header->rows, err));
    for (int i = 0; i < header->input_count; i++) {
        const cvd_sent_input *input = &header->inputs[i];
        cvd_request_set_input(call->request, input->port, input->type, input->channels_last);
    }
    for (int port = 0; port < shape->graph->output_count; port++) {
        bool wanted = false;
        for (int i = 0; i < header->output_count; i++)
            wanted |= header->outputs[i].port == port;
        if (!wanted)
            cvd_request_skip_output(call->request, port);
    }
    return CVD_OK;
}

static cvd_status claim_regions(cvd_call *call, cvd_error *err)
{
    const cvd_call_header *header = call->header;
    const cvd_graph *graph = header->model->graph;
    for (int i = 0; i < header->input_count; i++)
        if (cvd_claims_add(&call->claims, &header->inputs[i].place, err))
            return cvd_wrap(err, "input \"%s\"", graph->inputs[header->inputs[i].port].name);
    for (int i = 0; i < header->output_count; i++)
        if (cvd_claims_add(&call->claims, &header->outputs[i].place, err))
            return cvd_wrap(err, "output \"%s\"", graph->outputs[header->outputs[i].port].name);
    return CVD_OK;
}

static void write_input(void *context, int port, size_t offset_bytes, const void *bytes,
                        size_t count)
{
    cvd_call *call = context;
    if (call->request) {
        cvd_request_write(call->request, port, offset_bytes, bytes, count);
        return;
    }
    cvd_text *early = &call->sizing.early[port];
    if (offset_bytes == early->length) /* an amended message may write its contents again */
        cvd_text_append(early, bytes, count);
}

/* Files give their sizes only once they have arrived. */
static cvd_status begin_sized(cvd_call *call, cvd_error *err)
{
    cvd_call_header *header = &call->tensors;
    if (call->sizing.early || header->has_files ||
        !cvd_call_find_shape(call, header->sizes, header->rows))
        return cvd_call_keep_early(call, err);
    header->model = cvd_call_info(call)->model;
    return call->request ? CVD_OK : create_request(call, header->model, err);
}

static cvd_status finish_sized(cvd_call *call, cvd_error *err)
{
    cvd_call_header *header = &call->tensors;
    CVD_TRY(cvd_files_choose_sizes(header, err));
    CVD_TRY(cvd_call_need_shape(call, header->sizes, header->rows, err));
    header->model = cvd_call_info(call)->model;
    CVD_TRY(create_request(call, header->model, err));
    return cvd_call_write_early(call, err);
}

cvd_status cvd_call_begin(cvd_call *call, const cvd_call_descriptor *descriptor, cvd_error *err)
{
    cvd_call_header *header = &call->tensors;
    const cvd_instance_info *info = cvd_call_info(call);
    CVD_TRY(cvd_call_header_fill(header, descriptor, info->model, info->options.max_batch, err));
    header->checkpoint = cvd_call_checkpoint(call);
    CVD_TRY(claim_regions(call, err));
    if (header->sizes)
        CVD_TRY(begin_sized(call, err));
    /* If all inputs are files, the shape is chosen and the request made once they have arrived. */
    for (int i = 0; i < header->input_count && !call->request && !header->sizes; i++)
        if (header->inputs[i].file_count == 0)
            CVD_TRY(create_request(call, header->model, err));
    cvd_call_header_start_writing(header, write_input, call);
    return CVD_OK;
}

cvd_status cvd_call_begin_decoded(cvd_call *call, const cvd_call_header *header, cvd_request **out,
                                  cvd_error *err)
{
    call->header = header;
    CVD_TRY(create_request(call, header->model, err));
    *out = call->request;
    return CVD_OK;
}

void cvd_call_write(cvd_call *call, const void *bytes, size_t count)
{
    cvd_call_header_write(&call->tensors, bytes, count);
}

bool cvd_call_note_piece(cvd_call *call, int64_t since_ns, int64_t buffered_bytes)
{
    call->stages_ns[CVD_STAGE_DECODE] += cvd_now_ns() - since_ns;
    return cvd_call_hold(call, call->tensors.written_bytes + buffered_bytes);
}

/* The time since the call began that no stage has been charged with yet. */
static int64_t uncharged_ns(const cvd_call *call)
{
    return cvd_now_ns() - call->started_ns - call->stages_ns[CVD_STAGE_RECEIVE] -
           call->stages_ns[CVD_STAGE_DECODE] - call->stages_ns[CVD_STAGE_QUEUE];
}

/* That and any wait for the model, which is the first part of the queue stage. */
static int64_t time_waited_ns(const cvd_call *call)
{
    return uncharged_ns(call) + call->stages_ns[CVD_STAGE_QUEUE];
}

cvd_status cvd_call_check_deadline(const cvd_call *call, cvd_error *err)
{
    return cvd_call_check_timeout(call, call->waited_ns,
                                  call->waiter.since_ns    ? "while the model was being loaded"
                                  : call->sizing.has_shape ? "in the wait for its plan or a decoder"
                                                           : "in the wait for a decoder",
                                  err);
}

/* The time spent on earlier files counts against the timeout, as the wait for a decoder does. */
static cvd_status check_next_file(void *context, cvd_error *err)
{
    cvd_call *call = context;
    if (call->files_begun++ == 0)
        return CVD_OK;
    CVD_TRY(cvd_checkpoint_pass(cvd_call_checkpoint(call), err));
    if (call->encoded) /* a prediction passes this checkpoint while its reply is written too */
        return CVD_OK;
    return cvd_call_check_timeout(call, time_waited_ns(call), "while earlier files were decoded",
                                  err);
}

cvd_checkpoint cvd_call_file_checkpoint(cvd_call *call)
{
    return (cvd_checkpoint){check_next_file, call};
}

static cvd_status read_shared_input(cvd_call *call, const cvd_sent_input *input, cvd_error *err)
{
    char block[64 << 10];
    for (int64_t at = 0; input->place.region && at < input->place.bytes;
         at += (int64_t)sizeof block) {
        const size_t count = (size_t)cvd_min(sizeof block, input->place.bytes - at);
        CVD_TRY(cvd_claims_read(&call->claims, &input->place, at, block, count, err));
        cvd_request_write(call->request, input->port, (size_t)at, block, count);
    }
    return CVD_OK;
}

static void order_colours(cvd_request *request, const cvd_port *port, const cvd_sent_input *input)
{
    cvd_frame frame;
    if (input->type != CVD_TYPE_UINT8 || !cvd_port_reverses_bytes(port) ||
        !cvd_port_frame(port, &frame) || frame.channels != CVD_COLOURS)
        return;
    /* The request's channels_last moves the port's second axis to the end, whatever that means. */
    const size_t height = (size_t)frame.height, area = height * (size_t)frame.width;
    const size_t step = input->channels_last ? (frame.channels_last ? height : 1)
                                             : (frame.channels_last ? 1 : area);
    cvd_request_reverse_colours(request, input->port, step);
}

/* Fills in the inputs that the codec did not write: files, and tensors in shared memory. */
static cvd_status complete_inputs(cvd_call *call, cvd_error *err)
{
    cvd_call_header *header = &call->tensors;
    CVD_TRY(cvd_call_check_deadline(call, err));
    if (!call->request && header->sizes)
        CVD_TRY(finish_sized(call, err));
    if (!call->request)
        CVD_TRY(create_request(call, cvd_files_choose_shape(header), err));
    const cvd_graph *graph = cvd_call_info(call)->model->graph;
    CVD_TRY(cvd_call_header_check_places(header, graph, err));
    for (int i = 0; i < header->input_count; i++) {
        cvd_sent_input *input = &header->inputs[i];
        if ((input->file_count > 0 ? cvd_files_decode : read_shared_input)(call, input, err))
            return cvd_wrap(err, "input \"%s\"", graph->inputs[input->port].name);
        order_colours(call->request, &graph->inputs[input->port], input);
        cvd_text_free(&input->files);
    }
    return CVD_OK;
}

/* Once this succeeds the call is the engine's, and may already be gone. */
static bool enqueue(cvd_call *call)
{
    call->stages_ns[CVD_STAGE_DECODE] += uncharged_ns(call);
    cvd_budget_hold(call, 0, false); /* until it has a result, the queue's length bounds it */
    call->cost = cvd_budget_estimate(call);
    const int64_t limit_ns = cvd_call_timeout_ns(call);
    const cvd_submission submission = {
        .done = cvd_call_take_result,
        .has_room = cvd_call_has_room,
        .has_left = cvd_call_has_left,
        .context = call,
        .priority = call->header->priority,
        .deadline_ns = limit_ns ? cvd_now_ns() + limit_ns - call->waited_ns : 0};
    if (cvd_budget_expects_room(call) &&
        cvd_request_submit(call->request, &submission, &call->error) == CVD_OK)
        return true;
    if (call->error.status == CVD_EBUSY)
        cvd_call_fail_as(call, CVD_QUEUE_FULL);
    return false;
}

static void post_to_sizers(cvd_call *call);

/* `status` is that of an earlier check. The codec's `decode` may refuse the call itself. */
static void decode_and_enqueue(cvd_call *call, cvd_status status)
{
    if (status == CVD_OK && !call->decoded)
        status = call->codec->decode(call);
    call->decoded = status == CVD_OK;
    if (call->decoded && complete_inputs(call, &call->error) == CVD_OK && enqueue(call))
        return;
    if (call->sizing.wanted) {
        post_to_sizers(call);
        return;
    }
    if (call->outcome == CVD_ANSWERED)
        cvd_call_fail(call);
    call->codec->done(call);
}

static void run_on_helper(void *context)
{
    cvd_call *call = context;
    call->waited_ns = time_waited_ns(call);
    decode_and_enqueue(call, cvd_checkpoint_pass(cvd_call_checkpoint(call), &call->error));
}

static void run_on_decoder(void *context)
{
    ((cvd_call *)context)->entry->undecoded--;
    run_on_helper(context);
}

/* Decoding is slower than a GPU, so under overload this is the queue that grows. */
static void post_in_turn(cvd_call *call, cvd_thread_pool *pool, cvd_lane *lane,
                         void (*run)(void *context), const char *awaited)
{
    const int most = cvd_call_info(call)->options.max_queue;
    if (++call->entry->undecoded <= most) {
        call->work = (cvd_work){.run = run, .context = call};
        cvd_thread_pool_post_in_lane(pool, lane, &call->work);
        return;
    }
    call->entry->undecoded--;
    cvd_call_refuse(call, CVD_QUEUE_FULL, "%d requests are already waiting %s", most, awaited);
    call->codec->done(call);
}

static void post_to_decoders(cvd_call *call)
{
    post_in_turn(call, call->service->decoders, &call->entry->decoder_lane, run_on_decoder,
                 "to be decoded");
}

static void run_on_sizer(void *context)
{
    cvd_call *call = context;
    call->entry->undecoded--;
    call->waited_ns = time_waited_ns(call);
    const cvd_status status = cvd_call_prepare_shape(call, &call->error);
    call->waited_ns = time_waited_ns(call);
    if (call->sizing.wanted)
        post_to_sizers(call);
    else if (status == CVD_OK && (!call->decoded || call->tensors.has_files))
        post_to_decoders(call);
    else
        decode_and_enqueue(call, status);
}

static void post_to_sizers(cvd_call *call)
{
    post_in_turn(call, call->service->sizers, &call->entry->sizer_lane, run_on_sizer,
                 "for their sizes to be planned");
}

/* A message that names shared memory is short, so the model's inputs say how much may lie there.
 * A region on a device is read through the driver, which an I/O thread must not wait for. */
static bool is_slow_to_parse(const cvd_call *call, int64_t unparsed_bytes)
{
    enum { QUICK_TEXT_BYTES = 256 << 10, QUICK_SHARED_ELEMENTS = 1 << 20 };
    const cvd_instance_info *info = cvd_call_info(call);
    const bool may_share = unparsed_bytes > 0 || call->claims.count > 0;
    return unparsed_bytes > QUICK_TEXT_BYTES ||
           (may_share && cvd_regions_use_device(call->claims.regions)) ||
           (may_share && call->claims.regions &&
            cvd_max_input_elements(info->model, info->options.max_batch) >= QUICK_SHARED_ELEMENTS);
}

bool cvd_call_submit(cvd_call *call, bool unpacks, int64_t unparsed_bytes)
{
    call->stages_ns[CVD_STAGE_RECEIVE] = uncharged_ns(call);
    if (!cvd_call_start_run(call))
        return false;
    if (!call->instance) {
        call->work = (cvd_work){.run = run_on_helper, .context = call};
        cvd_demand_await(call);
    } else if (unpacks || call->tensors.has_files) {
        post_to_decoders(call);
    } else if (is_slow_to_parse(call, unparsed_bytes)) {
        call->work = (cvd_work){.run = run_on_helper, .context = call};
        cvd_thread_pool_post_in_lane(call->service->helpers, &call->entry->helper_lane,
                                     &call->work);
    } else {
        decode_and_enqueue(call, CVD_OK);
    }
    return true;
}
