#include "cpu/runtime/host.h"

#include "base/arith.h"
#include "base/host_limits.h"

#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

cvd_isa cvd_host_isa(void)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return __builtin_cpu_supports("avx512f") ? CVD_ISA_AVX512 : CVD_ISA_AVX2;
#endif
    return CVD_ISA_PORTABLE;
}

const char *cvd_isa_name(cvd_isa isa)
{
    static const char *const names[] = {
        [CVD_ISA_PORTABLE] = "portable", [CVD_ISA_AVX2] = "avx2", [CVD_ISA_AVX512] = "avx512"};
    return names[isa];
}

int cvd_host_cores(void)
{
    cpu_set_t mask;
    const int64_t cores = sched_getaffinity(0, sizeof mask, &mask) == 0
                              ? CPU_COUNT(&mask)
                              : sysconf(_SC_NPROCESSORS_ONLN);
    /* Rounded down, as a thread too many would have all of them stopped for part of each period. */
    return (int)fmax(fmin((double)cores, floor(cvd_quota_cores(""))), 1);
}

/* The value if the line is "field : value", else NULL. */
static const char *field_value(const char *line, const char *field)
{
    if (strncmp(line, field, strlen(field)) != 0)
        return NULL;
    line += strlen(field);
    line += strspn(line, " \t");
    return *line == ':' ? line + 1 + strspn(line + 1, " \t") : NULL;
}

static void read_line(cvd_host_model *model, const char *line)
{
    static const char *const numbers[] = {"cpu family", "model", "CPU implementer", "CPU part"};
    const char *value = field_value(line, "model name");
    if (value)
        snprintf(model->name, sizeof model->name, "%s", value);
    for (size_t i = 0; i < CVD_COUNT(numbers); i++) {
        const size_t used = strlen(model->numbers);
        value = field_value(line, numbers[i]);
        if (value)
            snprintf(model->numbers + used, sizeof model->numbers - used, "%s%s", used ? "/" : "",
                     value);
    }
}

cvd_host_model cvd_host_identify(void)
{
    cvd_host_model model = {.name = "CPU"};
    struct utsname system;
    if (uname(&system) == 0)
        snprintf(model.architecture, sizeof model.architecture, "%.15s", system.machine);
    FILE *file = fopen("/proc/cpuinfo", "re");
    if (!file)
        return model;
    char line[4096];
    while (fgets(line, sizeof line, file) && line[0] != '\n') { /* the first core's paragraph */
        line[strcspn(line, "\n")] = '\0';
        read_line(&model, line);
    }
    fclose(file);
    return model;
}
