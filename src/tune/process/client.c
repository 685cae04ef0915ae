#include "tune/process/client.h"

#include "base/clock.h"

#include <errno.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { POLL_MS = 20, START_TIMEOUT_S = 120, EXIT_GRACE_MS = 2000 };

/* Runs shorter than this are repeated often enough for the median to hide a pause. */
static const double SHORTEST_HARMFUL_PAUSE_S = 0.05;

cvd_status cvd_tuning_check_cancel(const cvd_tuner_options *options, cvd_error *err)
{
    const bool canceled = options->cancel && atomic_load(options->cancel);
    return canceled ? cvd_fail(err, CVD_ECANCELED, "tuning was stopped") : CVD_OK;
}

/* Returns an errno value. */
static int spawn(pid_t *pid, const char *const *argv, int socket)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    int failure = posix_spawn_file_actions_adddup2(&actions, socket, STDIN_FILENO);
    if (!failure)
        failure = posix_spawn_file_actions_adddup2(&actions, socket, STDOUT_FILENO);
#if __GLIBC_PREREQ(2, 34)
    if (!failure)
        failure = posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
#endif

    /* A process group of its own keeps the terminal's Ctrl-C for the tuner alone. */
    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setpgroup(&attributes, 0);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF |
                                              POSIX_SPAWN_SETPGROUP);

    if (!failure)
        failure = posix_spawnp(pid, argv[0], &actions, &attributes, (char *const *)argv, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return failure;
}

/* Gives it grace_ms to end by itself, kills it otherwise, and returns its wait status. */
static int reap(cvd_racer_client *racer, int grace_ms)
{
    close(racer->socket);
    int status = 0;
    pid_t ended = waitpid(racer->pid, &status, WNOHANG);
    for (int waited_ms = 0; ended == 0 && waited_ms < grace_ms; waited_ms++) {
        poll(NULL, 0, 1);
        ended = waitpid(racer->pid, &status, WNOHANG);
    }
    if (ended == 0) {
        kill(racer->pid, SIGKILL);
        while (waitpid(racer->pid, &status, 0) < 0 && errno == EINTR)
            continue;
    }
    racer->pid = 0;
    return status;
}

void cvd_racer_stop(cvd_racer_client *racer)
{
    if (racer->pid)
        reap(racer, EXIT_GRACE_MS);
}

static cvd_racer_status find_cause_of_death(cvd_racer_client *racer, cvd_error *err)
{
    const int status = reap(racer, EXIT_GRACE_MS);
    if (!WIFSIGNALED(status)) {
        cvd_error_set(err, CVD_EIO, "the racing process exited with status %d",
                      WEXITSTATUS(status));
        return CVD_RACER_CRASHED;
    }
    const int number = WTERMSIG(status);
    cvd_error_set(err, CVD_EIO, "the racing process died of signal %d (%s)", number,
                  strsignal(number));
    const bool own_fault = number == SIGSEGV || number == SIGBUS || number == SIGILL ||
                           number == SIGFPE || number == SIGABRT || number == SIGTRAP ||
                           number == SIGSYS;
    return own_fault ? CVD_RACER_CRASHED : CVD_RACER_KILLED;
}

static bool is_stopped(const cvd_racer_client *racer)
{
    siginfo_t info = {0};
    return waitid(P_PID, (id_t)racer->pid, &info, WSTOPPED | WNOHANG | WNOWAIT) == 0 &&
           info.si_pid != 0;
}

/* Counts the polls that ran out while the racer was free to run, not the clock, so that a pause of
 * either process is not a timeout. The rest of the time is added to racer->paused_s. */
static cvd_racer_status receive(cvd_racer_client *racer, void *message, size_t bytes,
                                double timeout_s, cvd_error *err)
{
    double waited_s = 0;
    for (size_t done = 0; done < bytes;) {
        if (cvd_tuning_check_cancel(racer->options, err)) {
            reap(racer, 0);
            return CVD_RACER_CANCELED;
        }
        const int64_t start_ns = cvd_now_ns();
        const int ready = poll(&(struct pollfd){.fd = racer->socket, .events = POLLIN}, 1, POLL_MS);
        const bool stopped = ready <= 0 && is_stopped(racer);
        racer->paused_s += fmax(cvd_seconds_since(start_ns) - (stopped ? 0 : POLL_MS * 1e-3), 0);
        if (ready > 0) {
            const ssize_t count = read(racer->socket, (char *)message + done, bytes - done);
            if (count == 0 || (count < 0 && errno != EINTR))
                return find_cause_of_death(racer, err);
            done += count > 0 ? (size_t)count : 0;
        } else if (waited_s >= timeout_s) {
            reap(racer, 0);
            cvd_error_set(err, CVD_EIO, "no answer within %.1f s", timeout_s);
            return CVD_RACER_TIMED_OUT;
        } else if (ready == 0 && !stopped) {
            waited_s += POLL_MS * 1e-3;
        }
    }
    return CVD_RACER_ANSWERED;
}

static cvd_racer_status ask_once(cvd_racer_client *racer, const cvd_racer_request *request,
                                 double timeout_s, cvd_racer_reply *reply)
{
    racer->paused_s = 0;
    const size_t steps_bytes = (size_t)request->network.step_count * sizeof *request->steps;
    if (cvd_racer_send(racer->socket, request, sizeof *request) &&
        cvd_racer_send(racer->socket, request->steps, steps_bytes))
        return receive(racer, reply, sizeof *reply, timeout_s, &reply->error);
    find_cause_of_death(racer, &reply->error);
    return CVD_RACER_KILLED; /* however it died, that was before this request */
}

/* A time that a pause may have stretched would be stored for good, so it is taken again. */
cvd_racer_status cvd_racer_ask(cvd_racer_client *racer, const cvd_racer_request *request,
                               double timeout_s, cvd_racer_reply *reply)
{
    enum { MOST_TRIES = 3 };
    const bool timed = request->kind == CVD_RACER_TIME || request->kind == CVD_RACER_TIME_NETWORK;
    for (int tries = 1;; tries++) {
        const cvd_racer_status asked = ask_once(racer, request, timeout_s, reply);
        if (asked != CVD_RACER_ANSWERED || reply->error.status || !timed || tries == MOST_TRIES ||
            fmin(racer->paused_s, reply->timing.seconds) < SHORTEST_HARMFUL_PAUSE_S)
            return asked;
    }
}

static cvd_status greet(cvd_racer_client *racer, cvd_error *err)
{
    cvd_greeting got;
    if (receive(racer, &got, sizeof got, START_TIMEOUT_S, err) != CVD_RACER_ANSWERED)
        return err->status;
    const cvd_greeting expected = cvd_greeting_make(racer->device);
    if (memcmp(&got, &expected, sizeof got) == 0)
        return CVD_OK;
    reap(racer, 0);
    if (memcmp(got.build, expected.build, sizeof got.build) != 0)
        return cvd_fail(err, CVD_EIO, "it is not this build of convd");
    return cvd_fail(err, CVD_EIO, "it opened the device \"%.*s\", not \"%s\"",
                    (int)sizeof got.device_key, got.device_key, expected.device_key);
}

cvd_status cvd_racer_start(cvd_racer_client *racer, cvd_error *err)
{
    const char *const *argv = racer->options->racer_argv;
    if (!argv || !argv[0])
        return cvd_fail(err, CVD_EINVAL, "start the racing process: no command was given");
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return cvd_fail(err, CVD_EIO, "start the racing process: %s", strerror(errno));
    pid_t pid = 0;
    const int failure = spawn(&pid, argv, ends[1]);
    close(ends[1]);
    if (failure) {
        close(ends[0]);
        return cvd_fail(err, CVD_EIO, "start the racing process %s: %s", argv[0],
                        strerror(failure));
    }
    racer->pid = pid;
    racer->socket = ends[0];
    racer->tainted = false;
    return greet(racer, err) ? cvd_wrap(err, "start the racing process %s", argv[0]) : CVD_OK;
}
