/* control.h: the protocol's requests other than inferences. A transport reads their arguments and
 * writes their answers, and what they do is the same on each. */
#pragma once

#include "formats/json_document.h"
#include "server/core/call.h"

typedef enum {
    CVD_CONTROL_NONE,
    CVD_CONTROL_LIVE,
    CVD_CONTROL_READY,
    CVD_CONTROL_MODEL_READY,
    CVD_CONTROL_SERVER,
    CVD_CONTROL_MODEL,
    CVD_CONTROL_MODEL_CONFIG,
    CVD_CONTROL_STATISTICS,
    CVD_CONTROL_INDEX,
    CVD_CONTROL_LOAD,
    CVD_CONTROL_UNLOAD,
    /* The rest are shared memory's, with CUDA's last. */
    CVD_CONTROL_REGION_STATUS,
    CVD_CONTROL_REGION_REGISTER,
    CVD_CONTROL_REGION_UNREGISTER,
    CVD_CONTROL_CUDA_STATUS,
    CVD_CONTROL_CUDA_REGISTER,
    CVD_CONTROL_CUDA_UNREGISTER,
} cvd_control;

/* Probes need no token. */
static inline bool cvd_control_is_probe(cvd_control operation)
{
    return operation >= CVD_CONTROL_LIVE && operation <= CVD_CONTROL_MODEL_READY;
}

/* It must last as long as the call, and so must the model's and the region's names. */
typedef struct {
    cvd_call *call; /* its entry is the model, if one is named */
    cvd_control operation;
    /* Writes the answer, which has the form of HTTP's, to call->reply, and frees it. */
    void (*write)(cvd_call *call, cJSON *document);
    const char *model;      /* for a load or an unload; it may name no entry yet */
    bool only_ready;        /* for the index */
    cvd_region_spec region; /* an empty name stands for all; the device is found by its id */
    char handle[CVD_MAX_HANDLE_BYTES];
    bool name_is_taken; /* says why a registration was refused */
} cvd_control_request;

/* Refuses the call if an option has to turn the operation on, and has not. */
bool cvd_control_check_allowed(cvd_call *call, cvd_control operation);
/* For each key of the request's parameters. */
cvd_status cvd_control_check_parameter(const cvd_control_request *request, const char *key,
                                       cvd_error *err);
cvd_status cvd_control_set_handle(cvd_control_request *request, const void *handle, size_t bytes,
                                  cvd_error *err);

/* Writes the reply, refuses the call, or defers it. A probe that fails is a refusal. */
void cvd_control_answer(cvd_control_request *request);
