/* executable.h: a network's plans, bound to one handle. Any thread may bind or destroy one while
 * the handle runs others. One thread at a time runs the executables of a handle. */
#pragma once

#include "engine/handle.h"
#include "engine/network.h"

typedef struct cvd_executable cvd_executable;

/* The memory must meet the network's needs. All three arguments must outlive *out, which the caller
 * owns. Weights that are not yet in the network's pools are packed. */
cvd_status cvd_executable_bind(cvd_executable **out, const cvd_network *network, cvd_handle *handle,
                               cvd_handle_memory memory, cvd_error *err);
/* The same with a handle and memory of its own, for running a network without an engine. */
cvd_status cvd_executable_create(cvd_executable **out, const cvd_network *network, cvd_error *err);
void cvd_executable_destroy(cvd_executable *executable); /* accepts NULL */

/* Runs a plan once, and with the largest also every input form, so that nothing is left to load
 * lazily. `rows` is room for its batch. cost_ns is optional, and gets the plan's time. */
cvd_status cvd_executable_warm(cvd_executable *executable, int plan, cvd_staged_row *rows,
                               int64_t *cost_ns, cvd_error *err);

/* Runs a plan on up to its batch of rows. The device has finished with them on any return. */
cvd_status cvd_executable_run(cvd_executable *executable, int plan, const cvd_staged_row *rows,
                              int count, cvd_error *err);

/* The rows of one output, dense and of the type that the layout gives, until the handle runs again.
 */
void *cvd_executable_output(const cvd_executable *executable, int output);

/* For timing a plan without a request. */
cvd_ingest_target cvd_executable_input(const cvd_executable *executable, int plan, int input);
cvd_program *cvd_executable_program(const cvd_executable *executable, int plan);
