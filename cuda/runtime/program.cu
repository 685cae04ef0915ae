/* Streams, and programs as CUDA graphs. */
#include "conv/im2col/cublaslt.h"
#include "runtime/runtime.h"

#include <memory>
#include <new>

namespace
{

struct graph_program : cvd_program {
    cudaGraphExec_t graph;
};

cvd_device_span weights_of(const cvd_launch &launch)
{
    return launch.algorithm->weights ? launch.algorithm->weights(launch.state) : cvd_device_span{};
}

cvd_status capture(cudaGraph_t *graph, cvd_stream *stream, const cvd_launch *launches, size_t count,
                   cvd_error *err)
{
    const cudaStream_t handle = cvd_cuda_handle(stream);
    CVD_TRY(cvd_cuda(err, cudaStreamBeginCapture(handle, cudaStreamCaptureModeThreadLocal),
                     "begin a graph"));
    cvd_status status = CVD_OK;
    cvd_neighbours &neighbours = static_cast<cvd_cuda_stream *>(stream)->neighbours;
    neighbours = {};
    for (size_t i = 0; i < count && status == CVD_OK; i++) {
        neighbours = {.before = neighbours.own};
        if (i + 1 < count && weights_of(launches[i + 1]).d_start != weights_of(launches[i]).d_start)
            neighbours.upcoming = weights_of(launches[i + 1]);
        if (launches[i].algorithm->run(launches[i].state, stream, err))
            status = cvd_wrap(err, "%s", launches[i].algorithm->name);
    }
    neighbours = {};
    const cudaError_t ended = cudaStreamEndCapture(handle, graph);
    return status ? status : cvd_cuda(err, ended, "end a graph");
}

/* Replays the graph between marks[0 .. count], which it creates. */
cvd_status replay_between(cvd_program *program, cudaEvent_t *marks, int count, cvd_error *err)
{
    for (int i = 0; i <= count; i++)
        CVD_TRY(cvd_cuda(err, cudaEventCreate(&marks[i]), "create an event"));
    /* An idle GPU records the first event before the host has submitted the first replay. That
     * delay is small beside a long run, and the median of many short runs leaves it out. */
    for (int i = 0; i <= count; i++) {
        if (i > 0)
            CVD_TRY(cvd_cuda_program_run(program, err));
        CVD_TRY(cvd_cuda(err, cudaEventRecord(marks[i], cvd_cuda_handle(program->stream)),
                         "record an event"));
    }
    return cvd_cuda_wait(program->stream, err);
}

} // namespace

cvd_status cvd_cuda_stream_create(cvd_stream **out, cvd_device *device, cvd_error *err)
{
    CVD_TRY(cvd_cuda_select(device, err));
    std::unique_ptr<cvd_cuda_stream> stream(new (std::nothrow) cvd_cuda_stream{{device}});
    if (!stream)
        return cvd_fail(err, CVD_ENOMEM, "create a stream: out of host memory");
    CVD_TRY(cvd_cuda_open_stream(static_cast<cvd_cuda_device *>(device), &stream->handle, err));
    *out = stream.release();
    return CVD_OK;
}

void cvd_cuda_stream_destroy(cvd_stream *stream)
{
    auto *self = static_cast<cvd_cuda_stream *>(stream);
    if (!self)
        return;
    if (self->cublaslt)
        cvd_cublaslt()->Destroy(self->cublaslt);
    cudaStreamDestroy(self->handle);
    delete self;
}

cvd_status cvd_cuda_wait(cvd_stream *stream, cvd_error *err)
{
    return cvd_cuda(err, cudaStreamSynchronize(cvd_cuda_handle(stream)), "run on the GPU");
}

cvd_status cvd_cuda_program_create(cvd_program **out, cvd_stream *stream,
                                   const cvd_launch *launches, size_t count, cvd_error *err)
{
    CVD_TRY(cvd_cuda_select(stream->device, err));
    std::unique_ptr<graph_program> program(new (std::nothrow) graph_program{{stream}});
    if (!program)
        return cvd_fail(err, CVD_ENOMEM, "create a graph: out of host memory");
    cudaGraph_t graph = nullptr;
    cvd_status status = capture(&graph, stream, launches, count, err);
    if (status == CVD_OK)
        status = cvd_cuda(err, cudaGraphInstantiate(&program->graph, graph), "instantiate a graph");
    if (graph)
        cudaGraphDestroy(graph);
    if (status == CVD_OK)
        *out = program.release();
    return status;
}

void cvd_cuda_program_destroy(cvd_program *program)
{
    auto *self = static_cast<graph_program *>(program);
    if (self)
        cudaGraphExecDestroy(self->graph);
    delete self;
}

cvd_status cvd_cuda_program_run(cvd_program *program, cvd_error *err)
{
    CVD_TRY(cvd_cuda_select(program->stream->device, err));
    const cudaGraphExec_t graph = static_cast<graph_program *>(program)->graph;
    return cvd_cuda(err, cudaGraphLaunch(graph, cvd_cuda_handle(program->stream)),
                    "launch a graph");
}

cvd_status cvd_cuda_program_time(cvd_program *program, double *seconds, int count, cvd_error *err)
{
    CVD_TRY(cvd_cuda_select(program->stream->device, err));
    const std::unique_ptr<cudaEvent_t[]> marks(new (std::nothrow) cudaEvent_t[count + 1]{});
    if (!marks)
        return cvd_fail(err, CVD_ENOMEM, "time a graph: out of host memory");
    cvd_status status = replay_between(program, marks.get(), count, err);
    for (int i = 0; i < count && status == CVD_OK; i++) {
        float ms = 0;
        status = cvd_cuda(err, cudaEventElapsedTime(&ms, marks[i], marks[i + 1]), "read an event");
        seconds[i] = ms * 1e-3;
    }
    for (int i = 0; i <= count && marks[i]; i++)
        cudaEventDestroy(marks[i]);
    return status;
}
