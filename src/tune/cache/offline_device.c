#include "tune/cache/offline_device.h"

#include "base/hash.h"
#include "base/version.h"
#include "tune/cache/cache.h"
#include "tune/cache/schema.h"

#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { MAX_ALGORITHMS = 255, MAX_DEVICES = 256 };

/* The configurations of one algorithm that the caches mention for one problem. */
typedef struct {
    uint64_t problem; /* the hash of its key */
    const cvd_algorithm *algorithm;
    cvd_config *configs;
    size_t count;
} offer;

typedef struct {
    cvd_device device; /* first, so that its address is the whole struct's */
    cvd_backend backend;
    const cvd_algorithm *table[MAX_ALGORITHMS + 1];
    cvd_algorithm algorithms[MAX_ALGORITHMS], unrecorded;
    char names[MAX_ALGORITHMS][sizeof((cvd_candidate_name){0}).algorithm];
    void *offers;       /* a tsearch tree */
    const char *select; /* the query that read_offers runs */
} offline_device;

typedef struct {
    const cvd_offline_query *query;
    cvd_device devices[MAX_DEVICES]; /* that this version tuned with the query's limits */
    int device_count;
} device_list;

static int compare_offers(const void *left, const void *right)
{
    const offer *a = left, *b = right;
    if (a->problem != b->problem)
        return a->problem < b->problem ? -1 : 1;
    return strcmp(a->algorithm->name, b->algorithm->name);
}

static void free_offer(void *o)
{
    free(((offer *)o)->configs);
    free(o);
}

static void close_device(cvd_device *device)
{
    tdestroy(((offline_device *)device)->offers, free_offer);
    free(device);
}

size_t cvd_offline_configs(const cvd_device *device, const cvd_algorithm *algorithm,
                           const char *problem_key, cvd_config out[CVD_MAX_CONFIGS])
{
    const offer wanted = {.problem = cvd_hash_text(CVD_HASH_START, problem_key),
                          .algorithm = algorithm};
    offer *const *node = tfind(&wanted, &((const offline_device *)device)->offers, compare_offers);
    const size_t count = node ? (*node)->count : 0;
    for (size_t i = 0; i < count; i++)
        out[i] = (*node)->configs[i];
    return count;
}

/* The real device also has candidates that have no row. One placeholder stands for them all, so
 * that a layer without a usable result is a miss, as it would be on that device. */
static const char *refuse_nothing(const cvd_step *step, const cvd_device *device)
{
    (void)step, (void)device;
    return NULL;
}

static size_t offer_one(const cvd_step *step, const cvd_device *device,
                        cvd_config out[CVD_MAX_CONFIGS])
{
    (void)step, (void)device;
    out[0] = (cvd_config){.estimate_s = 1e9};
    return 1;
}

static const cvd_algorithm unrecorded = {.name = "",
                                         .ops = ~0U,
                                         .takes = CVD_TAKES_BOTH,
                                         .refusal = refuse_nothing,
                                         .configs = offer_one};

static cvd_device read_device(sqlite3_stmt *row)
{
    cvd_device device = {.spec = "recorded",
                         .threads = sqlite3_column_int(row, 2),
                         .default_max_batch =
                             (int)cvd_max(1, cvd_min(sqlite3_column_int(row, 3), 4096)),
                         .default_workers = 1};
    snprintf(device.key, sizeof device.key, "%s", cvd_sql_text(row, 0));
    snprintf(device.name, sizeof device.name, "%s", cvd_sql_text(row, 1));
    char precisions[128];
    snprintf(precisions, sizeof precisions, " %s ", cvd_sql_text(row, 4));
    for (int p = 0; p < CVD_PRECISION_COUNT; p++) {
        const char *name = cvd_precision_name((cvd_precision)p);
        char word[16];
        snprintf(word, sizeof word, " %s ", name);
        device.precisions |= strstr(precisions, word) ? 1U << p : 0;
        if (strcmp(name, cvd_sql_text(row, 5)) == 0)
            device.default_precision = (cvd_precision)p;
    }
    return device;
}

static bool read_devices(cvd_sql *sql, void *context)
{
    device_list *list = context;
    const cvd_sql_value values[] = {CVD_SQL_TEXT(CVD_VERSION),
                                    CVD_SQL_INTEGER(list->query->sm_limit),
                                    CVD_SQL_INTEGER(list->query->threads)};
    sqlite3_stmt *query = cvd_sql_query(
        sql,
        "SELECT key, name, threads, default_max_batch, precisions, default_precision FROM builds "
        "JOIN devices ON id = device WHERE version = ?1 AND sm_limit = ?2 "
        "AND (?3 = 0 OR threads IN (0, ?3)) ORDER BY key",
        values, CVD_COUNT(values));
    while (list->device_count < MAX_DEVICES && cvd_sql_next_row(sql, query)) {
        list->devices[list->device_count] = read_device(query);
        int at = 0;
        while (strcmp(list->devices[at].key, list->devices[list->device_count].key) != 0)
            at++;
        list->device_count += at == list->device_count;
    }
    sqlite3_finalize(query);
    return true;
}

/* An exact name or key beats a substring, so a device whose name is part of another's can be
 * chosen. */
static int match_score(const cvd_device *device, const char *name)
{
    if (strcasecmp(device->name, name) == 0 || strcasecmp(device->key, name) == 0)
        return 2;
    return strcasestr(device->key, name) != NULL;
}

static cvd_status choose_device(const device_list *list, cvd_device *out, cvd_error *err)
{
    const cvd_offline_query *query = list->query;
    int best = 1, matches = 0;
    cvd_text keys = {0};
    for (int i = 0; i < list->device_count; i++) {
        cvd_text_printf(&keys, "%s\"%s\"", i ? ", " : "", list->devices[i].key);
        const int score = match_score(&list->devices[i], query->name);
        if (score < best)
            continue;
        matches = score > best ? 1 : matches + 1;
        best = score;
        *out = list->devices[i];
    }
    if (matches != 1)
        cvd_error_set(
            err, CVD_ENOENT,
            "--gpu \"%s\" fits %s of the devices that convd %s has tuned into the cache %s%s: %s",
            query->name, matches ? "several" : "none", CVD_VERSION,
            query->sm_limit ? "with this --sm-limit" : "without --sm-limit",
            query->threads ? " and with these --threads" : "",
            keys.data ? keys.data : "there are none");
    cvd_text_free(&keys);
    return matches == 1 ? CVD_OK : CVD_ENOENT;
}

static bool read_algorithms(cvd_sql *sql, void *context)
{
    offline_device *d = context;
    const cvd_sql_value values[] = {CVD_SQL_TEXT(d->device.key), CVD_SQL_TEXT(CVD_VERSION)};
    sqlite3_stmt *query = cvd_sql_query(sql,
                                        "SELECT name, revision FROM algorithms WHERE device = "
                                        "(SELECT id FROM devices WHERE key = ?) AND version = ?",
                                        values, CVD_COUNT(values));
    size_t count = 0;
    for (; count < MAX_ALGORITHMS && cvd_sql_next_row(sql, query); count++) {
        snprintf(d->names[count], sizeof d->names[count], "%s", cvd_sql_text(query, 0));
        d->algorithms[count] =
            (cvd_algorithm){.name = d->names[count], .revision = sqlite3_column_int(query, 1)};
        d->table[count] = &d->algorithms[count];
    }
    sqlite3_finalize(query);
    d->table[count] = &d->unrecorded;
    d->backend.algorithm_count = count + 1;
    return count > 0;
}

#define KNOWN                                                                                      \
    "WITH known AS (SELECT problems.id, problems.key FROM problems JOIN devices "                  \
    "ON devices.id = device WHERE devices.key = ?1) "

/* The first row for a candidate describes it. Those of older revisions count too: they are what
 * makes a revised algorithm's results owed. Locked and pinned candidates may have no result. */
static const char *const select_offers[] = {
    KNOWN "SELECT algorithm, config, key, workspace_bytes, estimate FROM results "
          "JOIN known ON id = problem ORDER BY revision DESC",
    KNOWN "SELECT algorithm, config, key, 0, 0 FROM plan_steps JOIN known ON id = problem UNION "
          "SELECT algorithm, config, problem_key, 0, 0 FROM rules "
          "WHERE kind = 'pin' AND device_key = ?1",
};

static bool add_offer(offline_device *d, const cvd_algorithm *algorithm, sqlite3_stmt *row)
{
    offer *o = calloc(1, sizeof *o);
    if (!o)
        return false;
    o->problem = cvd_hash_text(CVD_HASH_START, cvd_sql_text(row, 2));
    o->algorithm = algorithm;
    offer **node = tsearch(o, &d->offers, compare_offers);
    if (!node || *node != o)
        free(o);
    if (!node)
        return false;
    o = *node;

    cvd_config config = {.workspace_bytes = (size_t)sqlite3_column_int64(row, 3),
                         .estimate_s = sqlite3_column_double(row, 4)};
    snprintf(config.text, sizeof config.text, "%s", cvd_sql_text(row, 1));
    /* A pin of a whole algorithm names no configuration, and counts only if no other row does. */
    for (size_t i = 0; i < o->count; i++)
        if (!config.text[0] || o->count == CVD_MAX_CONFIGS ||
            strcmp(o->configs[i].text, config.text) == 0)
            return true;
    cvd_config *grown = reallocarray(o->configs, o->count + 1, sizeof *grown);
    if (!grown)
        return false;
    o->configs = grown;
    grown[o->count++] = config;
    return true;
}

static bool read_offers(cvd_sql *sql, void *context)
{
    offline_device *d = context;
    const cvd_sql_value device[] = {CVD_SQL_TEXT(d->device.key)};
    sqlite3_stmt *query = cvd_sql_query(sql, d->select, device, 1);
    while (cvd_sql_next_row(sql, query))
        for (size_t i = 0; i + 1 < d->backend.algorithm_count; i++)
            if (strcmp(d->names[i], cvd_sql_text(query, 0)) == 0 &&
                !add_offer(d, d->table[i], query))
                cvd_sql_fail(sql, SQLITE_NOMEM, "out of host memory");
    sqlite3_finalize(query);
    return true;
}

static cvd_status fill(offline_device *d, device_list *list, cvd_cache **caches, cvd_error *err)
{
    const size_t count = list->query->cache_count;
    for (size_t i = 0; i < count; i++)
        CVD_TRY(cvd_cache_create(&caches[i], list->query->cache_paths[i], i + 1 == count, err));
    for (size_t i = count; i-- > 0;)
        cvd_cache_read(caches[i], read_devices, list);
    CVD_TRY(choose_device(list, &d->device, err));
    d->device.backend = &d->backend;
    d->unrecorded = unrecorded;
    d->unrecorded.offer = list->query->offer;
    d->backend = (cvd_backend){.algorithms = d->table, .close = close_device};
    for (size_t i = count; i-- > 0;)
        if (cvd_cache_read(caches[i], read_algorithms, d))
            break;
    for (size_t s = 0; s < CVD_COUNT(select_offers); s++) {
        d->select = select_offers[s];
        for (size_t i = count; i-- > 0;)
            cvd_cache_read(caches[i], read_offers, d);
    }
    return CVD_OK;
}

cvd_status cvd_offline_device_open(cvd_device **out, const cvd_offline_query *query, cvd_error *err)
{
    offline_device *d = calloc(1, sizeof *d);
    device_list *list = calloc(1, sizeof *list);
    cvd_cache **caches = calloc(query->cache_count + 1, sizeof(cvd_cache *));
    cvd_status status;
    if (d && list && caches) {
        list->query = query;
        status = fill(d, list, caches, err);
    } else {
        status = cvd_fail(err, CVD_ENOMEM, "read the cache: out of host memory");
    }
    for (size_t i = 0; caches && i < query->cache_count; i++)
        cvd_cache_destroy(caches[i]);
    free(caches);
    free(list);
    if (status == CVD_OK)
        *out = &d->device;
    else
        free(d); /* it has no offers yet */
    return status;
}
