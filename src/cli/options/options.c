#include "cli/options/options.h"

#include "base/arith.h"
#include "cli/options/parsers.h"
#include "planner/buckets.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

enum {
    SERVE = 1 << CVD_COMMAND_SERVE,
    EXPLAIN = 1 << CVD_COMMAND_EXPLAIN,
    BENCH = 1 << CVD_COMMAND_BENCH,
    RUN = 1 << CVD_COMMAND_RUN,
    CONVERT = 1 << CVD_COMMAND_CONVERT,
    CALIBRATE = 1 << CVD_COMMAND_CALIBRATE,
    LIST = 1 << CVD_COMMAND_CACHE_LIST,
    CHECK = 1 << CVD_COMMAND_CACHE_CHECK,
    PRUNE = 1 << CVD_COMMAND_CACHE_PRUNE,
    PIN_OR_BAN = 1 << CVD_COMMAND_CACHE_PIN | 1 << CVD_COMMAND_CACHE_BAN,
    FILES = LIST | PRUNE | 1 << CVD_COMMAND_CACHE_EXPORT | 1 << CVD_COMMAND_CACHE_MERGE,
    TUNERS = ((1 << CVD_COMMAND_COUNT) - 1) & ~FILES & ~CONVERT & ~CALIBRATE,
    LOADERS = TUNERS | CONVERT | CALIBRATE
};

#define PROCESS(field) .offset = offsetof(cvd_settings, field)
#define MODEL(field) .offset = offsetof(cvd_model_settings, field), .per_model = true

const cvd_option cvd_options[] = {
    {"batches", "N,...", "batch sizes", "1", cvd_parse_batches, PROCESS(batches),
     .form = CVD_FORM_JOINED, .commands = EXPLAIN | BENCH, .most = CVD_MAX_BATCH},
    {"layers", "TABLE.tsv", "time this table's convolutions instead of a model", NULL,
     cvd_parse_text, PROCESS(layers), .commands = BENCH, .is_path = true},
    {"all-algorithms", NULL, "with --layers: time each algorithm's best, not only the winner", NULL,
     cvd_parse_switch, PROCESS(all_algorithms), .needs = "--layers", .form = CVD_FORM_SWITCH,
     .commands = BENCH},
    {"url", "URL", "load a running server's MODEL instead of the device", NULL, cvd_parse_text,
     PROCESS(load.url), .commands = BENCH},
    {"concurrency", "N,...", "connections for --url (default: 1, or 256 with --rate)", NULL,
     cvd_parse_batches, PROCESS(load.concurrency), .needs = "--url", .form = CVD_FORM_JOINED,
     .commands = BENCH, .most = UINT16_MAX},
    {"rate", "N", "requests a second for --url, whatever the replies do", NULL, cvd_parse_count,
     PROCESS(load.rate), .needs = "--url", .commands = BENCH, .most = 10000000},
    {"duration", "TIME", "of each measurement for --url", "5s", cvd_parse_duration,
     PROCESS(load.duration_ns), .needs = "--url", .commands = BENCH},
    {"datatype", "TYPE", "FP32, FP16 or UINT8: what --url sends", "FP32", cvd_parse_datatype,
     PROCESS(load.datatype), .needs = "--url", .commands = BENCH, .choices = "FP32 FP16 UINT8"},
    {"top", "N",
     "classes to name for each image, or 0 for the tensors (default: 5 for a classifier)", NULL,
     cvd_parse_top, PROCESS(top), .commands = RUN},
    {"output", "PATH", "run: a folder for each output's NAME.npy; calibrate: the scales file", NULL,
     cvd_parse_text, PROCESS(output), .commands = RUN | CALIBRATE, .is_path = true},
    {"samples", "N", "most samples to take from the folder", "128", cvd_parse_count,
     PROCESS(calibrate.samples), .commands = CALIBRATE, .most = 1 << 20},
    {"error-limit", "X", "layers stay in fp16 until the error is within this", "0.1",
     cvd_parse_positive, PROCESS(calibrate.error_limit), .commands = CALIBRATE},
    {"listen", "HOST:PORT", "where to listen; port 0 takes a free one", "127.0.0.1:8000",
     cvd_parse_address, PROCESS(listen), .commands = SERVE},
    {"grpc-listen", "HOST:PORT", "a port for gRPC", NULL, cvd_parse_address,
     PROCESS(serve.grpc_listen), .commands = SERVE},
    {"metrics-listen", "HOST:PORT", "a second port, for /metrics and the health checks", NULL,
     cvd_parse_address, PROCESS(serve.metrics_listen), .commands = SERVE},
    {"io-threads", "N", "threads that read and write (default: 3/4 of the cores, 2 to 16)", NULL,
     cvd_parse_count, PROCESS(serve.io_threads), .commands = SERVE, .most = CVD_MAX_THREADS},
    {"token-file", "FILE", "bearer tokens, one a line; --url sends the first", NULL, cvd_parse_text,
     PROCESS(serve.token_file), .commands = SERVE | BENCH, .is_path = true},
    {"tls-cert", "FILE", "PEM certificate chain: speak HTTPS, and gRPC over TLS", NULL,
     cvd_parse_text, PROCESS(serve.tls_cert), .commands = SERVE, .is_path = true},
    {"tls-key", "FILE", "its private key", NULL, cvd_parse_text, PROCESS(serve.tls_key),
     .commands = SERVE, .is_path = true},
    {"allow-model-control", NULL, "let callers load and unload the models", NULL, cvd_parse_switch,
     PROCESS(serve.allow_model_control), .form = CVD_FORM_SWITCH, .commands = SERVE},
    {"allow-shared-memory", NULL, "let callers pass tensors in shared memory", NULL,
     cvd_parse_switch, PROCESS(serve.allow_shared_memory), .form = CVD_FORM_SWITCH,
     .commands = SERVE},
    {"allow-origin", "ORIGIN", "a web page's origin that may call the server; * for any", NULL,
     cvd_parse_item, PROCESS(serve.allowed_origins), .form = CVD_FORM_REPEATED, .commands = SERVE},
    {"allow-host", "NAME",
     "a Host to take besides localhost and addresses, refusing others; * for any", NULL,
     cvd_parse_item, PROCESS(serve.allowed_hosts), .form = CVD_FORM_REPEATED, .commands = SERVE},
    {"skip-broken-models", NULL, "serve the models that load, and list the rest as unavailable",
     NULL, cvd_parse_switch, PROCESS(serve.skip_broken_models), .form = CVD_FORM_SWITCH,
     .commands = SERVE},
    {"load-on-demand", NULL, "load each model when its first request comes", NULL, cvd_parse_switch,
     PROCESS(serve.load_on_demand), .form = CVD_FORM_SWITCH, .commands = SERVE},
    {"model-memory", "SIZE", "memory to reserve on each device for weights; 0 for no limit", "0",
     cvd_parse_size, PROCESS(serve.model_memory_bytes), .commands = SERVE},
    {"grace-period", "TIME", "how long to go on serving once readiness fails", "0",
     cvd_parse_duration, PROCESS(serve.grace_ns), .commands = SERVE},
    {"drain-timeout", "TIME", "how long accepted requests then have to finish", "25s",
     cvd_parse_duration, PROCESS(serve.drain_ns), .commands = SERVE},
    {"watchdog", "TIME", "a batch without progress for this long is fatal; 0 for never", "30s",
     cvd_parse_duration, PROCESS(serve.watchdog_ns), .commands = SERVE},
    {"transfer-timeout", "TIME", "for a whole body, and a whole reply; 0 for none", "5m",
     cvd_parse_duration, PROCESS(serve.transfer_timeout_ns), .commands = SERVE},
    {"transfer-memory", "SIZE", "most memory for uploads, results and replies", "1GiB",
     cvd_parse_size, PROCESS(serve.transfer_memory_bytes), .commands = SERVE},
    {"slow-request", "TIME", "log the stages of requests this slow; 0 for none", "1s",
     cvd_parse_duration, PROCESS(serve.slow_request_ns), .commands = SERVE},
    {"log-format", "FORMAT", "text or json", "text", cvd_parse_choice, PROCESS(serve.log_format),
     .commands = SERVE, .choices = "text json"},
    {"gpu", "NAME", "a device in the cache, by its name or a part of its key", NULL, cvd_parse_text,
     PROCESS(cache.gpu), .commands = LIST | CHECK | PRUNE | PIN_OR_BAN},
    {"layer", "NAME", "only this layer of the model", NULL, cvd_parse_text, PROCESS(cache.layer),
     .commands = PIN_OR_BAN},
    {"note", "TEXT", "why, for `cache list` to show", NULL, cvd_parse_text, PROCESS(cache.note),
     .commands = PIN_OR_BAN},
    {"undo", NULL, "take the rule out again", NULL, cvd_parse_switch, PROCESS(cache.undo),
     .form = CVD_FORM_SWITCH, .commands = PIN_OR_BAN},
    {"older-than", "DAYS", "also delete what was stored that long ago; 0 for everything", NULL,
     cvd_parse_days, PROCESS(cache.older_than_days), .commands = PRUNE},
    {"device", "DEVICE", "auto, cpu, cuda or cuda:N,...", "auto", cvd_parse_device, PROCESS(device),
     .commands = TUNERS | CALIBRATE, .choices = "auto cpu cuda"},
    {"threads", "N", "CPU threads (default: all that the process may use)", NULL, cvd_parse_count,
     PROCESS(threads), .commands = TUNERS | CALIBRATE, .most = CVD_MAX_THREADS},
    {"sm-limit", "N", "most GPU multiprocessors to use (default: all)", NULL, cvd_parse_count,
     PROCESS(sm_limit), .commands = TUNERS, .most = CVD_MAX_MULTIPROCESSORS},
    {"cache", "FILE", "tuning cache; of several, the last is written", NULL, cvd_parse_item,
     PROCESS(caches), .form = CVD_FORM_REPEATED, .commands = TUNERS | FILES, .is_path = true},
    {"config", "FILE", "JSON file of options and models", NULL, cvd_parse_text, PROCESS(config),
     .commands = TUNERS | CALIBRATE | FILES},
    {"json", NULL, "print results as JSON", NULL, cvd_parse_switch, PROCESS(json),
     .form = CVD_FORM_SWITCH, .commands = TUNERS | CALIBRATE | FILES},

    {"weights", "FILE", "safetensors file, in place of the model's own", NULL, cvd_parse_text,
     MODEL(weights), .commands = TUNERS | CALIBRATE, .is_path = true},
    {"labels", "FILE", "class names: one a line, or a Hugging Face config.json", NULL,
     cvd_parse_text, MODEL(labels), .commands = TUNERS | CONVERT, .is_path = true},
    {"scales", "FILE", "the file that calibrate wrote, for 8 bits", NULL, cvd_parse_text,
     MODEL(scales), .commands = TUNERS, .is_path = true},
    {"simulate", "TYPE", "int8 or fp8: round as that type would, in floating point", NULL,
     cvd_parse_choice, MODEL(simulate), .commands = TUNERS, .choices = "int8 fp8"},
    {"input-shape", "NAME=CxHxW", "an input's shape, to tune ahead; it may be repeated", NULL,
     cvd_parse_item, MODEL(input_shapes), .form = CVD_FORM_REPEATED, .commands = LOADERS},
    {"max-input-shape", "NAME=CxHxW", "the largest size that a request may choose", NULL,
     cvd_parse_item, MODEL(max_input_shapes), .form = CVD_FORM_REPEATED, .commands = TUNERS},
    {"preprocess", "PRESET", "imagenet, unit, signed, raw, caffe, yolo or yolox", NULL,
     cvd_parse_preprocessing, MODEL(preprocessing.preset), .commands = LOADERS,
     .choices = "imagenet unit signed raw caffe yolo yolox"},
    {"resize", "RULE", "fits a photograph by stretch (the default), crop, pad or none", NULL,
     cvd_parse_preprocessing, MODEL(preprocessing.resize), .commands = LOADERS,
     .choices = "stretch crop pad none"},
    {"crop-fraction", "F", "the part of a photograph that crop keeps (default: 0.875)", NULL,
     cvd_parse_preprocessing, MODEL(preprocessing.crop_fraction), .commands = LOADERS},
    {"pad-value", "N", "the pixel value, 0 to 255, that pad fills with (default: 0)", NULL,
     cvd_parse_preprocessing, MODEL(preprocessing.pad_value), .commands = LOADERS},
    {"pad-align", "PLACE", "center (the default) or corner: where pad puts the picture", NULL,
     cvd_parse_preprocessing, MODEL(preprocessing.pad_align), .commands = LOADERS,
     .choices = "center corner"},
    {"interpolation", "FILTER", "bilinear (the default), bicubic or lanczos", NULL,
     cvd_parse_preprocessing, MODEL(preprocessing.interpolation), .commands = LOADERS,
     .choices = "bilinear bicubic lanczos"},
    {"channel-order", "ORDER", "rgb (the default) or bgr: what the network takes", NULL,
     cvd_parse_preprocessing, MODEL(preprocessing.channel_order), .commands = LOADERS,
     .choices = "rgb bgr"},
    {"scale", "X", "multiplies pixels (default: the preset's, or 1/255)", NULL,
     cvd_parse_preprocessing, MODEL(preprocessing.scale), .commands = LOADERS},
    {"mean", "X,Y,Z", "is then subtracted; one number, or one per channel", NULL,
     cvd_parse_preprocessing, MODEL(preprocessing.mean), .form = CVD_FORM_JOINED,
     .commands = LOADERS},
    {"std", "X,Y,Z", "then divides them; likewise", NULL, cvd_parse_preprocessing,
     MODEL(preprocessing.std), .form = CVD_FORM_JOINED, .commands = LOADERS},
    {"precision", "P", "fp32, tf32, fp16, bf16, int8 or fp8 (default: the device's)", NULL,
     cvd_parse_choice, MODEL(precision), .commands = TUNERS,
     .choices = "fp32 tf32 fp16 bf16 int8 fp8"},
    {"tuning", "MODE", "on a cache miss: race, heuristic or frozen", "race", cvd_parse_choice,
     MODEL(tuning), .commands = TUNERS, .choices = "race heuristic frozen"},
    {"workspace-limit", "SIZE", "most scratch memory for one layer", "512MiB", cvd_parse_size,
     MODEL(workspace_limit_bytes), .commands = TUNERS},
    {"max-batch", "N", "most images in a batch (default: 64 on a GPU, 8 on a CPU)", NULL,
     cvd_parse_count, MODEL(max_batch), .commands = TUNERS, .most = CVD_MAX_BATCH},
    {"max-queue", "N", "most images waiting (default: 4 x max-batch, at least 64)", NULL,
     cvd_parse_count, MODEL(max_queue), .commands = TUNERS, .most = CVD_MAX_QUEUE},
    {"workers", "N", "batches in flight at once (default: the device's)", NULL, cvd_parse_count,
     MODEL(workers), .commands = TUNERS, .most = CVD_MAX_WORKERS},
    {"max-batch-delay", "TIME", "how long a request may wait for its batch to fill (default: 0)",
     NULL, cvd_parse_duration, MODEL(max_batch_delay_ns), .commands = TUNERS},
    {"queue-timeout", "TIME", "how long a request may wait for its turn; 0 for ever", "0",
     cvd_parse_duration, MODEL(timeout_ns), .commands = TUNERS},
};

const size_t cvd_option_count = CVD_COUNT(cvd_options);

cvd_option_word cvd_option_spell(const cvd_option *option, cvd_spelling spelling)
{
    static const char *const prefixes[] = {
        [CVD_SPELL_FLAG] = "--", [CVD_SPELL_VARIABLE] = "CONVD_", [CVD_SPELL_KEY] = ""};
    cvd_option_word word;
    snprintf(word.text, sizeof word.text, "%s%s", prefixes[spelling], option->name);
    for (char *at = word.text; *at && spelling != CVD_SPELL_FLAG; at++) {
        if (*at == '-')
            *at = '_';
        else if (spelling == CVD_SPELL_VARIABLE)
            *at = (char)toupper((unsigned char)*at);
    }
    return word;
}

const cvd_option *cvd_option_find(const char *word, cvd_spelling spelling)
{
    for (const cvd_option *option = cvd_options; option < cvd_options + cvd_option_count; option++)
        if (strcmp(word, cvd_option_spell(option, spelling).text) == 0)
            return option;
    return NULL;
}

static void *field_of(const cvd_option_target *target, const cvd_option *option)
{
    char *owner = option->per_model ? (char *)target->model : (char *)target->settings;
    return owner ? owner + option->offset : NULL;
}

cvd_status cvd_option_set(const cvd_option_target *target, const cvd_option *option,
                          const char *text, cvd_error *err)
{
    void *field = field_of(target, option);
    return field ? option->parse(field, text, option, err) : CVD_OK;
}

void cvd_option_clear(const cvd_option_target *target, const cvd_option *option)
{
    cvd_text_list *list = option->form == CVD_FORM_REPEATED ? field_of(target, option) : NULL;
    if (list)
        list->count = 0;
}
