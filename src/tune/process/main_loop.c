/* main_loop.c: the racing process. It decides nothing: it runs one request at a time, so that the
 * tuner knows which candidate was running when it died. */
#include "tune/process/network_timing.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

static const cvd_trial_options trial_options = {.samples = 1024, .seed = 1, .both_depths = true};

typedef struct {
    cvd_device *device;
    cvd_trial *trial;
    cvd_network_timing network_timing;
    cvd_placed_step *steps; /* of the last request */
} racer_state;

/* False once the tuner has closed its end. */
static bool receive(racer_state *r, cvd_racer_request *request)
{
    if (fread(request, sizeof *request, 1, stdin) != 1)
        return false;
    const size_t bytes = (size_t)request->network.step_count * sizeof *r->steps;
    free(r->steps);
    request->steps = r->steps = malloc(bytes + 1);
    return r->steps && fread(r->steps, 1, bytes, stdin) == bytes;
}

static cvd_status handle_request(racer_state *r, const cvd_racer_request *request,
                                 cvd_racer_reply *reply, cvd_error *err)
{
    if (request->kind == CVD_RACER_PREPARE || request->kind == CVD_RACER_TIME_NETWORK) {
        cvd_trial_destroy(r->trial);
        r->trial = NULL;
    }
    if (request->kind == CVD_RACER_PREPARE)
        return cvd_trial_create(&r->trial, r->device, &request->step, &trial_options, err);
    if (request->kind == CVD_RACER_TIME_NETWORK)
        return cvd_network_timing_time(&r->network_timing, &request->network, request->steps,
                                       request->budget_s, &reply->timing, err);
    if (!r->trial)
        return cvd_fail(err, CVD_EBUSY, "the racing process has no problem prepared");
    cvd_candidate candidate;
    CVD_TRY(cvd_racer_candidate(r->device, &request->name, &request->config, &candidate, err));
    if (request->kind == CVD_RACER_CHECK)
        return cvd_trial_check(r->trial, &candidate, &reply->verdict, err);
    return cvd_trial_time(r->trial, &candidate, request->budget_s, request->give_up_s,
                          &reply->timing, err);
}

cvd_status cvd_racer_serve(cvd_device *device, cvd_error *err)
{
    /* A racer stuck in a kernel would not notice that its input has closed, so it is killed with
     * the tuner. If the tuner has died already, the greeting fails. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0}); /* a crash is an expected outcome here */
    signal(SIGTTOU, SIG_IGN);                    /* it writes to a terminal from the background */

    /* What a kernel or a library prints must not be taken for a reply. */
    const int tuner = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    const cvd_greeting greeting = cvd_greeting_make(device);
    if (tuner < 0 || !cvd_racer_send(tuner, &greeting, sizeof greeting)) {
        const int cause = errno;
        if (tuner >= 0)
            close(tuner);
        return cvd_fail(err, CVD_EIO, "reach the tuner, which alone starts a racing process: %s",
                        strerror(cause));
    }
    dup2(STDERR_FILENO, STDOUT_FILENO);

    racer_state r = {.device = device, .network_timing.device = device};
    cvd_racer_request request;
    while (receive(&r, &request)) {
        cvd_racer_reply reply = {0};
        reply.error.status = handle_request(&r, &request, &reply, &reply.error);
        if (!cvd_racer_send(tuner, &reply, sizeof reply))
            break;
    }
    cvd_trial_destroy(r.trial);
    cvd_network_timing_free(&r.network_timing);
    free(r.steps);
    close(tuner);
    return CVD_OK;
}
