/* schema.h: the JSON Schema of the configuration file, made from the table of options. */
#pragma once

#include "base/error.h"

cvd_status cvd_config_schema_print(cvd_error *err);
