#include "server/server.h"

#include "base/arith.h"
#include "base/awake.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/random.h"
#include "base/utf8.h"
#include "server/core/limits.h"
#include "server/core/watchdog.h"
#include "server/grpc/endpoint.h"
#include "server/http/io_threads.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

/* An upload may hold a replaced model for this long even if the next reload is waiting. */
enum { UPLOAD_GRACE_NS = 2000000000, RETIREE_POLL_NS = 10000000 };

struct cvd_server {
    cvd_service service;
    cvd_endpoint *api, *probes;
    cvd_grpc_endpoint *grpc;
    cvd_watchdog *watchdog;
};

cvd_status cvd_server_check_name(const char *name, cvd_error *err)
{
    /* Clients drop the segments . and .., and /v2/models/stats is a route of the protocol. */
    bool sound = *name && strlen(name) <= CVD_MAX_MODEL_NAME_BYTES && strcmp(name, ".") != 0 &&
                 strcmp(name, "..") != 0 && strcmp(name, "stats") != 0;
    for (const char *at = name; sound && *at; at += cvd_character_bytes(at))
        sound = cvd_character_bytes(at) > 0 && !iscntrl((unsigned char)*at) && *at != '/';
    if (!sound)
        return cvd_fail(err, CVD_EINVAL,
                        "\"%.200s\" cannot be a model's name: that is 1 to %d bytes of UTF-8 "
                        "without \"/\" or control characters, and not \".\", \"..\" or \"stats\"",
                        name, CVD_MAX_MODEL_NAME_BYTES);
    return CVD_OK;
}

/* The other cores are for the workers, the decoders and the kernel's side of the network. */
static int io_thread_count(const cvd_server_options *options)
{
    return options->io_threads ? options->io_threads
                               : (int)cvd_min(cvd_max(cvd_core_count() * 3 / 4, 2), 16);
}

/* Leaves some descriptors for the cache, the driver and the racing process. */
static int connection_limit(const cvd_server_options *options)
{
    const int64_t ports = options->grpc_listen ? 2 : 1;
    enum { OTHER_FILES = 256 + CVD_MAX_PROBE_CONNECTIONS + CVD_MAX_REGIONS, FEWEST = 16 };
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) != 0 ||
        files.rlim_cur >= (rlim_t)(ports * CVD_MAX_CONNECTIONS + OTHER_FILES))
        return CVD_MAX_CONNECTIONS;
    return (int)cvd_max(((int64_t)files.rlim_cur - OTHER_FILES) / ports, FEWEST);
}

static cvd_status open_service(cvd_service *service, const cvd_server_options *options,
                               cvd_error *err)
{
    service->options = *options;
    service->id_prefix = (uint32_t)cvd_random_next(&(uint64_t){(uint64_t)cvd_now_ns()});
    pthread_mutex_init(&service->readings_lock, NULL);
    pthread_mutex_init(&service->keyring.lock, NULL);
    cvd_keyring_replace(&service->keyring, options->tokens);
    cvd_connections_init(&service->connections, options->transfer_timeout_ns);
    CVD_TRY(cvd_registry_fill(&service->registry, options->models, options->model_count, err));
    CVD_TRY(cvd_admission_create(&service->admission, options->transfer_memory_bytes, err));
    CVD_TRY(
        cvd_thread_pool_create(&service->helpers, "convd-helper", io_thread_count(options), err));
    CVD_TRY(cvd_thread_pool_create(&service->decoders, "convd-decoder",
                                   (int)cvd_min(cvd_core_count(), CVD_MAX_DECODERS), err));
    CVD_TRY(cvd_thread_pool_create(&service->sizers, "convd-sizer", 1, err));
    CVD_TRY(cvd_thread_pool_create(&service->reporter, "convd-reporter", 1, err));
    if (options->control)
        CVD_TRY(cvd_thread_pool_create(&service->loader, "convd-loader", 1, err));
    if (options->load_on_demand)
        CVD_TRY(cvd_demand_start(&service->demand, service, err));
    return options->allow_shared_memory ? cvd_regions_create(&service->regions, err) : CVD_OK;
}

static void warn_if_exposed(const cvd_listener *listener, bool guarded)
{
    if (!guarded && !listener->loopback)
        cvd_log_warning("%s can be reached from other machines and asks for no token; "
                        "--token-file sets some",
                        listener->url);
}

static cvd_status start(cvd_server *server, const cvd_server_options *options, cvd_error *err)
{
    cvd_service *service = &server->service;
    const bool guarded = options->tokens->length > 0;
    CVD_TRY(open_service(service, options, err));
    CVD_TRY(cvd_watchdog_start(&server->watchdog, service, err));
    if (options->metrics_listen) {
        const cvd_endpoint_options probes = {.service = service,
                                             .address = options->metrics_listen,
                                             .threads = 1,
                                             .most_connections = CVD_MAX_PROBE_CONNECTIONS,
                                             .probes_only = true};
        CVD_TRY(cvd_endpoint_open(&server->probes, &probes, err));
        cvd_log_info("metrics and health checks at %s", cvd_endpoint_listener(server->probes)->url);
    }
    /* Polling needs a core that the arithmetic does not. */
    const cvd_endpoint_options api = {.service = service,
                                      .address = options->listen,
                                      .threads = io_thread_count(options),
                                      .most_connections = connection_limit(options),
                                      .encrypted = options->tls_key != NULL,
                                      .polls = options->devices[0]->backend->stages_rows &&
                                               cvd_core_count() >= 4};
    CVD_TRY(cvd_endpoint_open(&server->api, &api, err));
    warn_if_exposed(cvd_endpoint_listener(server->api), guarded);
    if (options->grpc_listen) {
        const cvd_grpc_options grpc = {service, options->grpc_listen, api.threads,
                                       api.most_connections, api.polls};
        CVD_TRY(cvd_grpc_open(&server->grpc, &grpc, err));
        cvd_log_info("gRPC at %s", cvd_grpc_listener(server->grpc)->url);
        warn_if_exposed(cvd_grpc_listener(server->grpc), guarded);
    }
    return CVD_OK;
}

cvd_status cvd_server_start(cvd_server **out, const cvd_server_options *options, cvd_error *err)
{
    cvd_server *server = calloc(1, sizeof *server);
    if (!server)
        return cvd_fail(err, CVD_ENOMEM, "start the server: out of host memory");
    const cvd_status status = start(server, options, err);
    if (status == CVD_OK)
        *out = server;
    else
        cvd_server_stop(server);
    return status;
}

const char *cvd_server_url(const cvd_server *server)
{
    return cvd_endpoint_listener(server->api)->url;
}

void cvd_server_set_tokens(cvd_server *server, cvd_text *tokens)
{
    cvd_keyring_replace(&server->service.keyring, tokens);
}

cvd_registry *cvd_server_registry(cvd_server *server)
{
    return &server->service.registry;
}

static void await_retirees(cvd_server *server)
{
    nanosleep(&(struct timespec){.tv_nsec = RETIREE_POLL_NS}, NULL);
    cvd_registry_reap(&server->service.registry);
}

cvd_status cvd_server_make_room(cvd_server *server, cvd_registered_model *entry, cvd_error *err)
{
    cvd_service *service = &server->service;
    const int most_retirees = entry->phase == CVD_MODEL_READY ? 0 : 1;
    cvd_registry_reap(&service->registry);
    while (cvd_registry_cut_uploads(&service->registry, entry, &service->connections,
                                    cvd_awake_ns() - UPLOAD_GRACE_NS) > most_retirees) {
        if (service->draining)
            return cvd_fail(err, CVD_ECANCELED, "the server is stopping");
        await_retirees(server);
    }
    cvd_registry_reap(&service->registry); /* another thread may still be freeing the last one */
    return CVD_OK;
}

bool cvd_server_reclaim(cvd_server *server)
{
    enum { ROUNDS = 200 };
    cvd_service *service = &server->service;
    int round = 0;
    for (; round < ROUNDS &&
           cvd_registry_cut_uploads(&service->registry, NULL, &service->connections, INT64_MAX);
         round++)
        await_retirees(server);
    cvd_registry_reap(&service->registry);
    return cvd_registry_drop_sizes(&service->registry) || round > 0;
}

void cvd_server_begin_drain(cvd_server *server)
{
    server->service.draining = true;
    cvd_grpc_shed(server->grpc);
}

/* The HTTP ports stay open so that probes and late requests get an answer, but no work is admitted.
 */
cvd_status cvd_server_drain(cvd_server *server, int64_t timeout_ns, cvd_error *err)
{
    enum { TIMEOUT_AFTER_FAULT_NS = 1000000000 };
    cvd_service *service = &server->service;
    cvd_server_begin_drain(server);
    cvd_registry_flush(&service->registry);
    if (service->faulted)
        timeout_ns = cvd_min(timeout_ns, TIMEOUT_AFTER_FAULT_NS);
    else
        cvd_grpc_quiesce(server->grpc);
    const cvd_leftovers left =
        cvd_admission_drain(service->admission, timeout_ns / 5 * 4, timeout_ns);
    if (service->faulted)
        return cvd_fail(err, CVD_EDEVICE, "stopped because a device failed");
    if (left.running > 0)
        return cvd_fail(err, CVD_EBUSY,
                        "%d requests were still running after %g s (--drain-timeout)", left.running,
                        (double)timeout_ns * 1e-9);
    if (left.accepted > 0)
        cvd_log_warning("stopping without %d requests whose clients were too slow", left.accepted);
    return CVD_OK;
}

void cvd_server_stop(cvd_server *server)
{
    if (!server)
        return;
    cvd_service *service = &server->service;
    cvd_grpc_close(server->grpc);
    cvd_endpoint_close(server->api);
    cvd_endpoint_close(server->probes);
    cvd_watchdog_stop(server->watchdog);
    cvd_demand_stop(service->demand);
    cvd_thread_pool_destroy(service->loader);
    cvd_thread_pool_destroy(service->reporter);
    cvd_thread_pool_destroy(service->sizers);
    cvd_thread_pool_destroy(service->decoders);
    cvd_thread_pool_destroy(service->helpers);
    cvd_regions_destroy(service->regions);
    cvd_registry_free(&service->registry);
    cvd_admission_destroy(service->admission);
    cvd_text_free(&service->keyring.tokens);
    free(server);
}
