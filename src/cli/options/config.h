/* config.h: the JSON configuration file. */
#pragma once

#include "cli/options/settings.h"

/* Applies the file's options over the settings. Each entry of its "models" becomes one of
 * settings->models: the common options as they then stand, with the entry's own on top. */
cvd_status cvd_config_apply(cvd_settings *settings, const char *path, cvd_error *err);
