/* metadata.h: the protocol's JSON documents, other than the reply to an inference. The caller owns
 * each, and cvd_json_write prints and frees it. Safe to call from any thread. */
#pragma once

#include "formats/json_document.h"
#include "server/core/model_registry.h"

void cvd_encode_error(cvd_text *out, const char *message);

cJSON *cvd_server_metadata(const cvd_server_options *options);
/* Without a version, it lists all that take requests. */
cJSON *cvd_model_metadata(const cvd_registry *registry, const char *name, int64_t version,
                          const cvd_instance_info *info);
cJSON *cvd_model_config(const char *name, const cvd_instance_info *info);
cJSON *cvd_repository_index(const cvd_registry *registry, bool only_ready);
/* Triton's statistics extension, for the entries that take requests. A NULL name stands for all
 * models, and CVD_LATEST_VERSION for all versions. */
cJSON *cvd_model_statistics(const cvd_registry *registry, const char *name, int64_t version);
