/* host.h: facts about the processor that this process runs on. */
#pragma once

#include <stddef.h>

/* Each instruction set includes those before it. */
typedef enum { CVD_ISA_PORTABLE, CVD_ISA_AVX2 /* with FMA */, CVD_ISA_AVX512 } cvd_isa;

cvd_isa cvd_host_isa(void);
const char *cvd_isa_name(cvd_isa isa); /* part of cache keys */

/* The cores in the affinity mask, or fewer if the cgroup's quota allows only those. */
int cvd_host_cores(void);

/* The model's name, and the numbers that tell apart models which a hypervisor gives one name. */
typedef struct {
    char architecture[16], name[96], numbers[64];
} cvd_host_model;

cvd_host_model cvd_host_identify(void);
