#include "cpu/cpu.h"

#include "backend/cooperative/table.h"
#include "backend/portable/table.h"
#include "base/arith.h"
#include "base/clock.h"
#include "cpu/runtime/runtime.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { MAX_THREADS = 1024, FLOATS_PER_RUN = 16384, HUGE_PAGE_BYTES = 2 << 20 };

/* A row X(name) stands for the cvd_algorithm cvd_cpu_name. */
#define ALGORITHMS(X)                                                                              \
    X(direct)                                                                                      \
    X(indirect_gemm)                                                                               \
    X(im2col_gemm)                                                                                 \
    X(winograd)                                                                                    \
    X(depthwise)                                                                                   \
    X(grouped)                                                                                     \
    X(separable)                                                                                   \
    X(gated_gemm)                                                                                  \
    X(packed_matmul)                                                                               \
    X(blocked_attention)                                                                           \
    X(indirect_gemm3d)                                                                             \
    X(winograd3d)                                                                                  \
    X(depthwise3d)                                                                                 \
    X(pool3d)                                                                                      \
    X(elementwise)                                                                                 \
    X(pool)                                                                                        \
    X(global_pool)                                                                                 \
    X(flatten)                                                                                     \
    X(softmax)                                                                                     \
    X(map)                                                                                         \
    X(map_chain)                                                                                   \
    X(reduce)                                                                                      \
    X(normalise)                                                                                   \
    X(pick_channels)                                                                               \
    X(resample)                                                                                    \
    X(scatter)                                                                                     \
    X(recurrent)                                                                                   \
    X(recurrent_gemm)                                                                              \
    X(concat)

#define DECLARE(name) extern const cvd_algorithm cvd_cpu_##name;
#define ADDRESS(name) &cvd_cpu_##name,
#define DECLARE_PORTABLE(name, ...) DECLARE(name)
#define PORTABLE(name, ...) ADDRESS(name)
ALGORITHMS(DECLARE)
CVD_PORTABLE_KERNELS(DECLARE_PORTABLE)
CVD_COOPERATIVE_KERNELS(DECLARE_PORTABLE)
static const cvd_algorithm *const algorithms[] = {ALGORITHMS(ADDRESS) CVD_PORTABLE_KERNELS(PORTABLE)
                                                      CVD_COOPERATIVE_KERNELS(PORTABLE)};

static const cvd_kernels *const kernel_sets[] = {
    [CVD_ISA_PORTABLE] = &cvd_kernels_portable,
#ifdef __x86_64__
    [CVD_ISA_AVX2] = &cvd_kernels_avx2,
    [CVD_ISA_AVX512] = &cvd_kernels_avx512,
#endif
};

/* The widest that the processor has, unless the environment holds it back. */
static cvd_status choose_isa(cvd_isa *out, cvd_error *err)
{
    const char *limit = getenv(CVD_CPU_ISA_VARIABLE);
    cvd_isa widest = CVD_ISA_AVX512;
    for (; limit && *limit && strcmp(limit, cvd_isa_name(widest)) != 0; widest--)
        if (widest == CVD_ISA_PORTABLE)
            return cvd_fail(err, CVD_EINVAL, "open cpu: %s must be portable, avx2 or avx512",
                            CVD_CPU_ISA_VARIABLE);
    *out = (cvd_isa)cvd_min(widest, cvd_host_isa());
    return CVD_OK;
}

static void close_device(cvd_device *device)
{
    cvd_threads_destroy(((cvd_cpu_device *)device)->pool);
    free(device);
}

static cvd_status open_device(cvd_device **out, const cvd_device_options *options, cvd_error *err)
{
    if (options->threads < 0 || options->threads > MAX_THREADS)
        return cvd_fail(err, CVD_EINVAL, "open cpu: %d threads were asked for; it takes 1 to %d",
                        options->threads, MAX_THREADS);
    if (options->multiprocessors != 0)
        return cvd_fail(err, CVD_EINVAL,
                        "--sm-limit applies to a GPU; on the CPU, limit --threads instead");
    cvd_isa isa;
    CVD_TRY(choose_isa(&isa, err));
    cvd_cpu_device *cpu = calloc(1, sizeof *cpu);
    if (!cpu)
        return cvd_fail(err, CVD_ENOMEM, "open cpu: out of host memory");
    cvd_device *device = &cpu->base;
    *device = (cvd_device){
        .backend = &cvd_cpu_backend,
        .spec = "cpu",
        .threads =
            options->threads ? options->threads : (int)cvd_min(cvd_host_cores(), MAX_THREADS),
        .precisions = 1U << CVD_FP32,
        .default_precision = CVD_FP32,
        .default_max_batch = 8,
        .default_workers = 1,
    };
    cpu->kernels = kernel_sets[isa];
    const cvd_host_model model = cvd_host_identify();
    snprintf(device->name, sizeof device->name, "%s", model.name);
    snprintf(device->key, sizeof device->key, "cpu %s (%s %s) isa=%s threads=%d", model.name,
             model.architecture, model.numbers, cvd_isa_name(isa), device->threads);
    if (cvd_threads_create(&cpu->pool, device->threads, err)) {
        close_device(device);
        return cvd_wrap(err, "open cpu");
    }
    *out = device;
    return CVD_OK;
}

/* The thread that uses the stream writes these, and the watchdog reads them. */
typedef struct {
    cvd_stream base;
    _Atomic uint64_t loops;
    atomic_bool in_pool; /* its loop is running on the pool, or waiting for its turn there */
} cpu_stream;

void cvd_cpu_loop(cvd_stream *stream, int64_t count, int64_t item_floats, cvd_loop_body *body,
                  const void *context)
{
    cpu_stream *own = (cpu_stream *)stream;
    const int64_t grain = cvd_ceil_div(FLOATS_PER_RUN, item_floats);
    atomic_store_explicit(&own->in_pool, count > grain, memory_order_relaxed);
    cvd_threads_run(((cvd_cpu_device *)stream->device)->pool, count, grain, body, context);
    atomic_store_explicit(&own->in_pool, false, memory_order_relaxed);
    atomic_store_explicit(&own->loops, own->loops + 1, memory_order_relaxed);
}

/* The pool serves loops in order, so its progress counts for a stream that is waiting too. */
static uint64_t stream_progress(const cvd_stream *stream)
{
    const cpu_stream *own = (const cpu_stream *)stream;
    const cvd_threads *pool = ((const cvd_cpu_device *)stream->device)->pool;
    return own->loops + (own->in_pool ? cvd_threads_progress(pool) : 0);
}

static cvd_status alloc(cvd_device *device, cvd_memory_kind kind, size_t bytes, void **out,
                        cvd_error *err)
{
    (void)device, (void)kind;
    const bool huge = bytes >= HUGE_PAGE_BYTES;
    if (posix_memalign(out, huge ? HUGE_PAGE_BYTES : CVD_ALIGNMENT, bytes) != 0)
        return cvd_fail(err, CVD_ENOMEM, "reserve %zu B: out of host memory", bytes);
    if (huge) /* only advice: it spares the TLB, and keeps strides in step with the caches' sets */
        madvise(*out, bytes / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES, MADV_HUGEPAGE);
    return CVD_OK;
}

static void release(cvd_device *device, cvd_memory_kind kind, void *memory)
{
    (void)device, (void)kind;
    free(memory);
}

static cvd_status copy(cvd_device *device, void *to, const void *from, size_t bytes, cvd_error *err)
{
    (void)device, (void)err;
    memcpy(to, from, bytes);
    return CVD_OK;
}

static cvd_status fill(cvd_device *device, void *d_to, int byte, size_t bytes, cvd_error *err)
{
    (void)device, (void)err;
    memset(d_to, byte, bytes);
    return CVD_OK;
}

static cvd_status stream_create(cvd_stream **out, cvd_device *device, cvd_error *err)
{
    cpu_stream *stream = calloc(1, sizeof *stream);
    if (!stream)
        return cvd_fail(err, CVD_ENOMEM, "create stream: out of host memory");
    stream->base.device = device;
    *out = &stream->base;
    return CVD_OK;
}

static void stream_destroy(cvd_stream *stream)
{
    free(stream);
}

static cvd_status stream_wait(cvd_stream *stream, cvd_error *err)
{
    (void)stream, (void)err;
    return CVD_OK;
}

typedef struct {
    cvd_program base;
    size_t count;
    cvd_launch launches[];
} launch_list;

static cvd_status program_create(cvd_program **out, cvd_stream *stream, const cvd_launch *launches,
                                 size_t count, cvd_error *err)
{
    launch_list *list = malloc(sizeof *list + count * sizeof *launches);
    if (!list)
        return cvd_fail(err, CVD_ENOMEM, "create program: out of host memory");
    list->base.stream = stream;
    list->count = count;
    for (size_t i = 0; i < count; i++)
        list->launches[i] = launches[i];
    *out = &list->base;
    return CVD_OK;
}

static void program_destroy(cvd_program *program)
{
    free(program);
}

static cvd_status program_run(cvd_program *program, cvd_error *err)
{
    const launch_list *list = (const launch_list *)program;
    cvd_status status = CVD_OK;
    cvd_threads_begin_series();
    for (size_t i = 0; status == CVD_OK && i < list->count; i++)
        status = list->launches[i].algorithm->run(list->launches[i].state, program->stream, err);
    cvd_threads_end_series(((cvd_cpu_device *)program->stream->device)->pool);
    return status;
}

static cvd_status program_time(cvd_program *program, double *seconds, int count, cvd_error *err)
{
    for (int i = 0; i < count; i++) {
        const int64_t start_ns = cvd_now_ns();
        CVD_TRY(program_run(program, err));
        seconds[i] = cvd_seconds_since(start_ns);
    }
    return CVD_OK;
}

const cvd_backend cvd_cpu_backend = {
    .abi = CVD_BACKEND_ABI,
    .algorithms = algorithms,
    .algorithm_count = CVD_COUNT(algorithms),
    .stages_rows = false,
    .open = open_device,
    .close = close_device,
    .alloc = alloc,
    .release = release,
    .upload = copy,
    .download = copy,
    .fill = fill,
    .stream_create = stream_create,
    .stream_destroy = stream_destroy,
    .program_create = program_create,
    .program_destroy = program_destroy,
    .program_time = program_time,
    .ingest = cvd_cpu_ingest,
    .program_run = program_run,
    .egress = cvd_cpu_egress,
    .wait = stream_wait,
    .progress = stream_progress,
};
