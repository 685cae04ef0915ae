/* settings.h: what the user asked for, gathered from flags, variables and the configuration. */
#pragma once

#include "engine/instance.h"
#include "formats/preprocessing_settings.h"

#include <cJSON.h>

typedef enum {
    CVD_COMMAND_SERVE,
    CVD_COMMAND_TUNE,
    CVD_COMMAND_EXPLAIN,
    CVD_COMMAND_BENCH,
    CVD_COMMAND_RUN,
    CVD_COMMAND_CONVERT,
    CVD_COMMAND_CALIBRATE,
    CVD_COMMAND_CACHE_LIST,
    CVD_COMMAND_CACHE_EXPORT,
    CVD_COMMAND_CACHE_MERGE,
    CVD_COMMAND_CACHE_CHECK,
    CVD_COMMAND_CACHE_PRUNE,
    CVD_COMMAND_CACHE_PIN,
    CVD_COMMAND_CACHE_BAN,
    CVD_COMMAND_COUNT
} cvd_command_id;

/* The lists have a fixed size so that settings can be layered by plain copying. */
enum { CVD_MAX_LIST = 64 };

typedef struct {
    const char *items[CVD_MAX_LIST];
    size_t count;
} cvd_text_list;

typedef struct {
    int items[CVD_MAX_LIST];
    int count;
} cvd_batch_list;

typedef enum { CVD_DEVICE_AUTO, CVD_DEVICE_CPU, CVD_DEVICE_CUDA } cvd_device_kind;

typedef struct {
    cvd_device_kind kind;
    int ordinal;
    int others[CVD_MAX_DEVICES - 1], other_count; /* further GPUs, for serve */
} cvd_device_spec;

enum { CVD_DEVICE_PRECISION = -1, CVD_NO_DELAY_GIVEN = -1, CVD_NO_SIMULATION = -1 };

/* A NULL text or a zero count means that the value comes from the model's file or the device. */
typedef struct {
    const char *name, *path;
    int64_t version;
    bool version_given;     /* it then selects a version in the model's folder */
    bool version_found;     /* that selection is not the user's, but one of the folder's policy */
    bool quiet;             /* the warnings about its configuration have been given already */
    const char *repository; /* that it was found in, or NULL */
    const char *weights, *labels, *scales;
    const char *parameters; /* JSON, as the config route gives it */
    cvd_text_list input_shapes, max_input_shapes;
    /* For a model in a folder, once that is read: the folder, and any config.pbtxt's text. */
    const char *folder, *triton_config;
    cvd_preprocessing_texts preprocessing;
    int precision;        /* a cvd_precision, or CVD_DEVICE_PRECISION */
    int simulate;         /* a cvd_quant_type, or CVD_NO_SIMULATION */
    bool for_calibration; /* the graph then keeps the layers that a scales file names */
    cvd_tuning_mode tuning;
    size_t workspace_limit_bytes;
    int workers, max_batch, max_queue;
    int64_t max_batch_delay_ns; /* or CVD_NO_DELAY_GIVEN, so that a 0 can beat config.pbtxt */
    int64_t timeout_ns;
} cvd_model_settings;

/* For bench --url. */
typedef struct {
    const char *url;
    cvd_batch_list concurrency;
    int rate; /* requests a second; 0 for a closed loop */
    int64_t duration_ns;
    cvd_type datatype;
} cvd_load_settings;

typedef struct {
    int samples;
    double error_limit;
} cvd_calibrate_settings;

/* For the cache commands. */
typedef struct {
    const char *gpu, *layer, *note;
    int older_than_days;
    bool undo;
} cvd_cache_settings;

typedef struct {
    const char *grpc_listen, *metrics_listen, *token_file, *tls_cert, *tls_key;
    int64_t grace_ns, drain_ns, watchdog_ns, transfer_timeout_ns, slow_request_ns;
    size_t transfer_memory_bytes, model_memory_bytes;
    int io_threads;
    cvd_text_list allowed_origins, allowed_hosts;
    bool allow_model_control, allow_shared_memory, skip_broken_models, load_on_demand;
    enum { CVD_LOG_FORMAT_TEXT, CVD_LOG_FORMAT_JSON } log_format;
} cvd_serve_settings;

typedef struct cvd_kept_text cvd_kept_text;

typedef struct {
    cvd_device_spec device;
    int threads, sm_limit, top;
    cvd_text_list caches;
    const char *listen, *config, *layers, *output;
    cvd_batch_list batches;
    bool json, help, all_algorithms;
    cvd_load_settings load;
    cvd_cache_settings cache;
    cvd_calibrate_settings calibrate;
    cvd_serve_settings serve;
    cvd_model_settings common; /* the model options, as they apply to every model */
    cvd_model_settings *models;
    size_t model_count;
    const char **operands; /* those that are not models: files, a folder or a candidate */
    size_t operand_count;
    cvd_kept_text *kept; /* owns every text above */
} cvd_settings;

/* arguments follow the command's name; variables are NAME=VALUE, as in environ. Both lists end with
 * NULL. If `help` comes back set, nothing else is. The caller frees *out, after a failure too. */
cvd_status cvd_settings_read(cvd_settings *out, cvd_command_id command,
                             const char *const *arguments, const char *const *variables,
                             cvd_error *err);
void cvd_settings_free(cvd_settings *settings);

/* Formats a text that lives as long as the settings. */
cvd_status cvd_settings_keep(cvd_settings *settings, const char **out, cvd_error *err,
                             const char *format, ...) CVD_PRINTF(4);

/* Triton's form of a model's parameters: an object of {"string_value": ...}, kept as JSON text. */
void cvd_put_parameter(cJSON *parameters, const char *key, const char *value);
cvd_status cvd_keep_parameters(cvd_settings *settings, const cJSON *parameters, const char **out,
                               cvd_error *err);
