/* parsers.h: the parsers of the option table. An error quotes the value and gives the rule; the
 * caller says where the value came from. */
#pragma once

#include "cli/options/options.h"

enum { CVD_MAX_THREADS = 1024, CVD_MAX_MULTIPROCESSORS = 4096 };

/* Whether the first `length` bytes are decimal digits that make a number from least to most. */
bool cvd_read_int(const char *text, size_t length, int least, int most, int *out);

typedef cvd_status cvd_parser(void *field, const char *text, const cvd_option *option,
                              cvd_error *err);

cvd_parser cvd_parse_text;    /* const char *, not empty */
cvd_parser cvd_parse_item;    /* appends such a text to a cvd_text_list */
cvd_parser cvd_parse_address; /* const char * that ends in :PORT */
/* A text of a model's cvd_preprocessing_texts. */
cvd_parser cvd_parse_preprocessing;
cvd_parser cvd_parse_switch;   /* bool */
cvd_parser cvd_parse_count;    /* int */
cvd_parser cvd_parse_days;     /* int, from 0 */
cvd_parser cvd_parse_top;      /* int, from 0 */
cvd_parser cvd_parse_positive; /* double */
cvd_parser cvd_parse_batches;  /* cvd_batch_list */
cvd_parser cvd_parse_size;     /* size_t */
cvd_parser cvd_parse_duration; /* int64_t, in nanoseconds */
cvd_parser cvd_parse_datatype; /* cvd_type */
cvd_parser cvd_parse_device;   /* cvd_device_spec; ignores the option */
/* An int or an enum: the index of the word in `choices`, which are therefore in the enum's order.
 */
cvd_parser cvd_parse_choice;
