/* watchdog.h: the thread that looks after a server: it cuts overdue connections, notices a broken
 * or hung device, has replaced models freed, and has the devices' gauges read. */
#pragma once

#include "server/core/service.h"

typedef struct cvd_watchdog cvd_watchdog;

cvd_status cvd_watchdog_start(cvd_watchdog **out, cvd_service *service, cvd_error *err);
void cvd_watchdog_stop(
    cvd_watchdog *watchdog); /* before the service's thread pools end; accepts NULL */
