#include "backend/config.h"

#include <assert.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

void cvd_config_print(cvd_config *config, const char *format, ...)
{
    const size_t used = strlen(config->text), room = sizeof config->text - used;
    va_list arguments;
    va_start(arguments, format);
    const int length = vsnprintf(config->text + used, room, format, arguments);
    va_end(arguments);
    assert(length >= 0 && (size_t)length < room);
}

static bool is_listed(const cvd_config_list *list, const cvd_config *config)
{
    for (size_t i = 0; i < list->count; i++)
        if (strcmp(list->configs[i].text, config->text) == 0)
            return true;
    return false;
}

void cvd_config_append(cvd_config_list *list, const cvd_config *config)
{
    if (list->count < list->capacity && !is_listed(list, config))
        list->configs[list->count++] = *config;
}

void cvd_config_rank(cvd_config_list *list, const cvd_config *config)
{
    size_t place = list->count;
    while (place > 0 && config->estimate_s < list->configs[place - 1].estimate_s)
        place--;
    if (place == list->capacity || is_listed(list, config))
        return;
    list->count += list->count < list->capacity;
    memmove(&list->configs[place + 1], &list->configs[place],
            (list->count - 1 - place) * sizeof *config);
    list->configs[place] = *config;
}

void cvd_config_rank_all(cvd_config_list *list, const cvd_config_list *others)
{
    for (size_t i = 0; i < others->count; i++)
        cvd_config_rank(list, &others->configs[i]);
}
