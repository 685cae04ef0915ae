#include "cli/models/setup.h"
#include "cli/options/parsers.h"

#include <signal.h>
#include <string.h>

cvd_exit cvd_command_racer(const char *device_text, const char *threads_text,
                           const char *sm_limit_text, cvd_error *err)
{
    /* Ctrl-C and service managers signal the whole group. Dying of that would look like a crash of
     * the candidate under way, so the racer leaves it to the tuner to end it. */
    signal(SIGINT, SIG_IGN);
    signal(SIGTERM, SIG_IGN);

    cvd_device_spec spec;
    int threads, sm_limit;
    if (cvd_parse_device(&spec, device_text, NULL, err))
        return CVD_EXIT_USAGE;
    if (!cvd_read_int(threads_text, strlen(threads_text), 0, INT16_MAX, &threads) ||
        !cvd_read_int(sm_limit_text, strlen(sm_limit_text), 0, INT16_MAX, &sm_limit))
        return cvd_fail_usage(err, "\"%s\" and \"%s\" are not both counts", threads_text,
                              sm_limit_text);
    cvd_device *device = NULL;
    cvd_error why_cpu;
    cvd_status status = cvd_open_device(&device, spec, threads, sm_limit, &why_cpu, err);
    if (status == CVD_OK)
        status = cvd_racer_serve(device, err);
    cvd_device_close(device);
    return cvd_exit_for(status);
}
