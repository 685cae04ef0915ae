#include "server/metrics/prometheus.h"

#include "base/arith.h"
#include "base/file.h"
#include "base/log.h"
#include "base/version.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

static void write_single(cvd_text *out, const char *name, const char *type, const char *help,
                         double value)
{
    cvd_metrics_write_heading(out, name, type, help);
    if (!isnan(value))
        cvd_text_printf(out, "%s %.15g\n", name, value);
}

static void write_allocations(cvd_text *out, const cvd_server_options *options)
{
    static const char *const memory_names[CVD_MEMORY_KINDS] = {
        [CVD_MEMORY_DEVICE] = "device", [CVD_MEMORY_PINNED] = "pinned"};
    cvd_metrics_write_heading(out, "convd_allocations_total", "counter",
                              "Allocations of device and pinned memory; constant between loads.");
    for (cvd_memory_kind kind = 0; kind < CVD_MEMORY_KINDS; kind++) {
        uint64_t count = 0;
        for (int i = 0; i < options->device_count; i++)
            count += cvd_device_allocations(options->devices[i], kind);
        cvd_text_printf(out, "convd_allocations_total{memory=\"%s\"} %" PRIu64 "\n",
                        memory_names[kind], count);
    }
}

static const struct {
    const char *name, *help;
    const char *labels; /* after the device's */
} gauges[CVD_GAUGE_COUNT] = {
    [CVD_GAUGE_UTILIZATION] = {"convd_gpu_utilization_ratio",
                               "Share of the time that a kernel ran.", ""},
    [CVD_GAUGE_MEMORY_USED_BYTES] = {"convd_gpu_memory_used_bytes",
                                     "Memory in use by all processes.", ""},
    [CVD_GAUGE_MEMORY_TOTAL_BYTES] = {"convd_gpu_memory_capacity_bytes", "All of the GPU's memory.",
                                      ""},
    [CVD_GAUGE_POWER_WATTS] = {"convd_gpu_power_watts", "Power drawn.", ""},
    [CVD_GAUGE_TEMPERATURE_CELSIUS] = {"convd_gpu_temperature_celsius", "Temperature of the chip.",
                                       ""},
    [CVD_GAUGE_CORE_HERTZ] = {"convd_gpu_clock_hertz", "Present clock rates.", ",clock=\"sm\""},
    [CVD_GAUGE_MEMORY_HERTZ] = {"convd_gpu_clock_hertz", NULL, ",clock=\"memory\""},
    [CVD_GAUGE_POWER_THROTTLED] = {"convd_gpu_throttled", "1 while the clocks are held down.",
                                   ",reason=\"power\""},
    [CVD_GAUGE_HEAT_THROTTLED] = {"convd_gpu_throttled", NULL, ",reason=\"thermal\""},
    [CVD_GAUGE_HARDWARE_THROTTLED] = {"convd_gpu_throttled", NULL, ",reason=\"hardware\""},
};

static void write_gauges(cvd_text *out, cvd_service *service)
{
    pthread_mutex_lock(&service->readings_lock);
    for (int g = 0; g < CVD_GAUGE_COUNT; g++) {
        if (gauges[g].help)
            cvd_metrics_write_heading(out, gauges[g].name, "gauge", gauges[g].help);
        for (int i = 0; i < service->options.device_count; i++)
            if (service->has_readings[i] && !isnan(service->readings[i].gauges[g]))
                cvd_text_printf(out, "%s{device=\"%s\"%s} %.15g\n", gauges[g].name,
                                service->options.devices[i]->spec, gauges[g].labels,
                                service->readings[i].gauges[g]);
    }
    pthread_mutex_unlock(&service->readings_lock);
}

/* The number after the key in /proc/self/status; NaN if there is none. */
static double status_number(const cvd_text *status, const char *key)
{
    const char *line = status->data ? strstr(status->data, key) : NULL;
    return line ? strtod(line + strlen(key), NULL) : NAN;
}

static void write_resources(cvd_text *out)
{
    struct rusage usage = {0};
    getrusage(RUSAGE_SELF, &usage);
    write_single(out, "process_cpu_seconds_total", "counter", "User and system CPU time.",
                 (double)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
                     (double)(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1e6);
    write_single(out, "convd_preemptions_total", "counter",
                 "Times that a thread was made to give up its core.", (double)usage.ru_nivcsw);
    cvd_text status = {0};
    cvd_error ignored;
    cvd_file_read(&status, "/proc/self/status", 64 << 10, &ignored);
    write_single(out, "process_resident_memory_bytes", "gauge", "Resident memory.",
                 status_number(&status, "\nVmRSS:") * 1024);
    write_single(out, "process_threads", "gauge", "Threads.", status_number(&status, "\nThreads:"));
    cvd_text_free(&status);
}

void cvd_metrics_write_process(cvd_text *out, cvd_service *service)
{
    const cvd_tuning_counts counts = cvd_tuner_counts(service->options.tuner);
    write_single(out, "convd_tuning_races_total", "counter", "Distinct problems that were raced.",
                 (double)counts.races);
    write_single(out, "convd_tuning_cache_hits_total", "counter",
                 "Distinct problems that the tuning cache answered.", (double)counts.cache_hits);
    write_allocations(out, &service->options);
    write_single(out, "convd_replaced_models", "gauge",
                 "Replaced or unloaded models that requests still keep in memory.",
                 cvd_registry_count_retirees(&service->registry));
    write_single(out, "convd_model_memory_used_bytes", "gauge",
                 "Packed weights of the models that are in memory.",
                 (double)service->registry.weight_bytes);
    write_single(out, "convd_model_memory_capacity_bytes", "gauge",
                 "The budget for those weights; 0 if there is none.",
                 (double)service->options.model_memory_bytes);
    write_single(out, "convd_connections", "gauge", "Open connections.",
                 service->connections.count);
    write_single(out, "convd_transfer_memory_bytes", "gauge",
                 "Memory held by uploads, results that wait to be written, and unread replies.",
                 (double)cvd_admission_held_bytes(service->admission));
    write_single(out, "convd_log_lines_dropped_total", "counter",
                 "Log lines lost because their reader fell behind.",
                 (double)cvd_log_dropped_lines());
    write_gauges(out, service);
    write_resources(out);
    cvd_metrics_write_heading(out, "convd_build_info", "gauge", "The release of convd.");
    cvd_text_printf(out, "convd_build_info{version=\"" CVD_VERSION "\"} 1\n");
}
