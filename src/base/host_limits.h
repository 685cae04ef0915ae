/* host_limits.h: what the host and the process's control groups allow it. `root` comes before /proc
 * and /sys, and is empty except in tests. */
#pragma once

/* The processor time that the control groups allow, in cores; infinite if they set no limit. */
double cvd_quota_cores(const char *root);

/* How many more bytes the process can fill before the kernel must swap or kill; infinite if that is
 * not known. */
double cvd_available_memory_bytes(const char *root);
