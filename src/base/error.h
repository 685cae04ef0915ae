/* error.h: a code for the program and a sentence for the person.
 * The code that finds a fault writes it, callers prepend context, the outermost logs it once. */
#pragma once

#include <stdbool.h>

typedef enum {
    CVD_OK,
    CVD_EINVAL,   /* bad input */
    CVD_ENOENT,   /* no such file, model, device or stored plan */
    CVD_EBUSY,    /* try again later */
    CVD_ENOMEM,   /* out of host or device memory */
    CVD_EDEVICE,  /* the device or its driver failed */
    CVD_EIO,      /* a file, pipe or socket failed */
    CVD_ECANCELED /* the daemon is stopping */
} cvd_status;

/* What a caller may need to know beyond the status, so that it never has to search the text. */
typedef enum {
    CVD_CAUSE_OTHER,
    CVD_CAUSE_INPUT_SHAPE, /* the model cannot take the input shapes that were asked for */
    CVD_CAUSE_PIXEL_RANGE  /* the model does not say in what range it takes pixels */
} cvd_cause;

typedef struct {
    cvd_status status;
    cvd_cause cause;
    bool names_model; /* the text already says which model it is about */
    char text[1024];
} cvd_error;

#define CVD_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

/* Leaves the calling function with the call's status unless that is CVD_OK. */
#define CVD_TRY(call)                                                                              \
    do {                                                                                           \
        const cvd_status tried_ = (call);                                                          \
        if (tried_ != CVD_OK)                                                                      \
            return tried_;                                                                         \
    } while (0)

void cvd_error_set(cvd_error *err, cvd_status status, const char *format, ...) CVD_PRINTF(3);

/* Fills *err and gives status. A macro, so that static analysis sees which status comes back. */
#define cvd_fail(err, status, ...) (cvd_error_set(err, status, __VA_ARGS__), (status))

/* Adds the cause to an error that has been set, and returns err->status. */
static inline cvd_status cvd_blame(cvd_error *err, cvd_cause cause)
{
    err->cause = cause;
    return err->status;
}

/* Puts "context: " before the text, keeps the other fields, and returns err->status. */
cvd_status cvd_wrap(cvd_error *err, const char *format, ...) CVD_PRINTF(2);
