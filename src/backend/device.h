/* device.h: what a backend provides. Code above this line never asks which backend it has.
 * A device may be used from any thread; a stream and its programs from one thread at a time. */
#pragma once

#include "backend/algorithm.h"

typedef struct cvd_backend cvd_backend;

typedef enum {
    CVD_MEMORY_DEVICE, /* what kernels work on; the host may not touch it */
    CVD_MEMORY_PINNED, /* host memory that the device reaches without a further copy */
    CVD_MEMORY_KINDS
} cvd_memory_kind;

/* Each backend's device, stream and program start with these public parts. */
struct cvd_device {
    const cvd_backend *backend;
    char spec[16];       /* as --device takes it: "cpu", "cuda:0" */
    char name[128];      /* "NVIDIA H100 80GB HBM3" */
    char key[256];       /* all that makes timings carry over between machines; the cache's key */
    char driver[64];     /* stored beside results, but no part of their key */
    char identity[32];   /* tells a machine's GPUs apart, so that tuners take turns; or empty */
    int threads;         /* as --threads takes it; 0 where it does not apply */
    unsigned precisions; /* a bit (1 << precision) for each one that it runs */
    cvd_precision default_precision;
    int default_max_batch, default_workers;
    /* What the hardware cannot exceed; 0 where that is not known. */
    double peak_flops_per_s[CVD_PRECISION_COUNT], peak_bytes_per_s;
    uint64_t allocations[CVD_MEMORY_KINDS]; /* so far; read with cvd_device_allocations */
};

struct cvd_stream {
    cvd_device *device;
};

/* Launches in order, ready to replay: a CUDA graph, or a list of calls. */
typedef struct {
    cvd_stream *stream;
} cvd_program;

/* One row (one image) of a request's input, dense, in pinned memory. */
typedef struct {
    const void *data;
    cvd_type type;
    bool channels_last; /* HWC, not CHW */
} cvd_row;

/* A network input's place on the device. */
typedef struct {
    cvd_view view;
    void *d_data;
    const float *d_pixel_gain, *d_pixel_bias; /* per channel; applied to UINT8 rows alone */
    /* Device memory for the rows as they arrive: cvd_ingest_staging_bytes of the view. */
    void *d_staging;
} cvd_ingest_target;

typedef struct {
    int ordinal;         /* which GPU */
    int threads;         /* on a CPU; 0 for as many as the process may use */
    int multiprocessors; /* the most of a GPU's to use; 0 for all */
} cvd_device_options;

typedef enum {
    CVD_GAUGE_UTILIZATION, /* 0 to 1 */
    CVD_GAUGE_MEMORY_USED_BYTES,
    CVD_GAUGE_MEMORY_TOTAL_BYTES,
    CVD_GAUGE_POWER_WATTS,
    CVD_GAUGE_TEMPERATURE_CELSIUS,
    CVD_GAUGE_CORE_HERTZ,
    CVD_GAUGE_MEMORY_HERTZ,
    CVD_GAUGE_POWER_THROTTLED, /* these three are 0 or 1 */
    CVD_GAUGE_HEAT_THROTTLED,
    CVD_GAUGE_HARDWARE_THROTTLED,
    CVD_GAUGE_COUNT
} cvd_gauge;

typedef struct {
    double gauges[CVD_GAUGE_COUNT]; /* NaN where the device does not tell */
} cvd_device_reading;

/* Raised whenever a struct in backend/ changes, so that a stale module is refused. */
enum { CVD_BACKEND_ABI = 12 };

struct cvd_backend {
    int abi;
    const cvd_algorithm *const *algorithms;
    size_t algorithm_count;
    bool stages_rows; /* ingest needs d_staging */

    /* CVD_ENOENT means that the machine has no such hardware or no driver for it. It only describes
     * the device. A GPU's context is made with the first memory or stream, so until then a racing
     * process can have a GPU that admits one process at a time. */
    cvd_status (*open)(cvd_device **out, const cvd_device_options *options, cvd_error *err);
    void (*close)(cvd_device *device);

    /* Call these two through cvd_device_alloc and cvd_device_free. */
    cvd_status (*alloc)(cvd_device *device, cvd_memory_kind kind, size_t bytes, void **out,
                        cvd_error *err);
    void (*release)(cvd_device *device, cvd_memory_kind kind, void *memory);

    /* For start-up and tuning. They are done when they return, and wait for no stream. */
    cvd_status (*upload)(cvd_device *device, void *d_to, const void *from, size_t bytes,
                         cvd_error *err);
    cvd_status (*download)(cvd_device *device, void *to, const void *d_from, size_t bytes,
                           cvd_error *err);
    cvd_status (*fill)(cvd_device *device, void *d_to, int byte, size_t bytes, cvd_error *err);

    cvd_status (*stream_create)(cvd_stream **out, cvd_device *device, cvd_error *err);
    void (*stream_destroy)(cvd_stream *stream);

    /* The launches' states must outlive the program; the array need not. One may appear twice. */
    cvd_status (*program_create)(cvd_program **out, cvd_stream *stream, const cvd_launch *launches,
                                 size_t count, cvd_error *err);
    void (*program_destroy)(cvd_program *program);
    /* Replays it `count` times back to back, waits, and gives each replay's time on the device. */
    cvd_status (*program_time)(cvd_program *program, double *seconds, int count, cvd_error *err);

    /* The serving path. Once each has run, none allocates. The first three only enqueue, so the
     * memory that they were given stays in use until wait returns. */
    /* Converts rows[i] into image i of the target. Later images keep what they held. */
    cvd_status (*ingest)(cvd_stream *stream, const cvd_ingest_target *target, const cvd_row *rows,
                         int count, cvd_error *err);
    cvd_status (*program_run)(cvd_program *program, cvd_error *err);
    /* Writes the view's first `count` images to pinned memory as dense [N][C][H][W] of the type. */
    cvd_status (*egress)(cvd_stream *stream, const cvd_view *view, const void *d_data, int count,
                         cvd_type type, void *to, cvd_error *err);
    cvd_status (*wait)(cvd_stream *stream, cvd_error *err);

    /* Optional, and for any thread. A number that keeps changing while the stream's work, or work
     * that it is waiting behind, advances, however slowly. */
    uint64_t (*progress)(const cvd_stream *stream);

    /* Optional. False if there is nothing to read. It may take milliseconds, and makes no context.
     */
    bool (*read_gauges)(cvd_device *device, cvd_device_reading *out);

    /* Optional. Maps the device memory that another process exported under that handle, for upload
     * and download. CVD_EINVAL if the handle is unsound, or the memory has fewer bytes. */
    cvd_status (*open_shared)(cvd_device *device, const void *handle, size_t handle_bytes,
                              size_t bytes, void **d_out, cvd_error *err);
    void (*close_shared)(cvd_device *device, void *d_memory);
};

/* Has each algorithm offer its groups that end at this layer. */
void cvd_backend_offer(const cvd_backend *backend, const cvd_graph *graph, int last,
                       cvd_offers *out);

/* Counted, CVD_ALIGNMENT-aligned and uninitialised; 0 bytes gives a valid block. */
cvd_status cvd_device_alloc(cvd_device *device, cvd_memory_kind kind, size_t bytes, void **out,
                            cvd_error *err);
void cvd_device_free(cvd_device *device, cvd_memory_kind kind, void *memory); /* accepts NULL */
uint64_t cvd_device_allocations(const cvd_device *device, cvd_memory_kind kind);
void cvd_device_close(cvd_device *device); /* accepts NULL */

/* The room for one row of any type that the view takes, rounded up to CVD_ALIGNMENT. */
size_t cvd_row_capacity_bytes(const cvd_view *view);
/* That for each of the view's images, or 0 if the backend stages nothing. */
size_t cvd_ingest_staging_bytes(const cvd_device *device, const cvd_view *view);

/* Opens a backend that is a shared module beside the program (or in ../lib/convd from there) and
 * exports `const cvd_backend *cvd_module_backend(void)`. CVD_ENOENT if there is no such file. */
cvd_status cvd_backend_load(const cvd_backend **out, const char *file_name, cvd_error *err);

#define CVD_CUDA_MODULE "libconvd_cuda.so"

/* What the CUDA backend offers. It is part of every build, with or without that module. */
cvd_pattern cvd_cuda_offer;
