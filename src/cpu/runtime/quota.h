/* quota.h: the share of the processor that this process's cgroups allow it. */
#pragma once

/* In cores: the tightest quota from its own cgroup up to the top, of version 1 or 2, and INFINITY
 * if there is none. `root` goes before /proc and /sys, and is empty but in tests. */
double cvd_quota_cores(const char *root);
