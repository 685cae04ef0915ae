#include "tune/cache/offline_device.h"

#include "base/hash.h"
#include "base/version.h"
#include "tune/cache/cache.h"
#include "tune/cache/schema.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { MAX_ALGORITHMS = 255, MAX_DEVICES = 256 };

typedef struct {
    uint64_t problem; /* the hash of its key */
    const cvd_algorithm *algorithm;
    cvd_config config;
} offer;

typedef struct {
    cvd_device device; /* first, so that its address is the record's */
    cvd_backend backend;
    const cvd_algorithm *table[MAX_ALGORITHMS + 1];
    cvd_algorithm algorithms[MAX_ALGORITHMS];
    char names[MAX_ALGORITHMS][sizeof((cvd_candidate_name){0}).algorithm];
    offer *offers;
    size_t offer_count, offer_capacity;
    const char *select; /* the offers being read */
} record;

typedef struct {
    const cvd_offline_query *query;
    cvd_device devices[MAX_DEVICES]; /* that this version tuned with the query's limits */
    int device_count;
} census;

static void close_record(cvd_device *device)
{
    free(((record *)device)->offers);
    free(device);
}

size_t cvd_offline_configs(const cvd_device *device, const cvd_algorithm *algorithm,
                           const char *problem_key, cvd_config out[CVD_MAX_CONFIGS])
{
    const record *r = (const record *)device;
    const uint64_t problem = cvd_hash_text(CVD_HASH_START, problem_key);
    size_t count = 0;
    for (size_t i = 0; i < r->offer_count && count < CVD_MAX_CONFIGS; i++) {
        const offer *o = &r->offers[i];
        if (o->problem != problem || o->algorithm != algorithm)
            continue;
        size_t at = 0;
        while (at < count && strcmp(out[at].text, o->config.text) != 0)
            at++;
        /* A pin of a whole algorithm names no configuration, and matters only without one. */
        if (at == count && (o->config.text[0] || count == 0))
            out[count++] = o->config;
    }
    return count;
}

/* The real device has candidates that no row tells of. One stands for them all, so that a layer
 * without a usable result is a miss. A fused step without one is no miss anywhere. */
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
    census *c = context;
    const cvd_sql_value values[] = {CVD_SQL_TEXT(CVD_VERSION), CVD_SQL_INTEGER(c->query->sm_limit),
                                    CVD_SQL_INTEGER(c->query->threads)};
    sqlite3_stmt *query = cvd_sql_query(
        sql,
        "SELECT key, name, threads, default_max_batch, precisions, default_precision FROM builds "
        "JOIN devices ON id = device WHERE version = ?1 AND sm_limit = ?2 "
        "AND (?3 = 0 OR threads IN (0, ?3)) ORDER BY key",
        values, CVD_COUNT(values));
    while (c->device_count < MAX_DEVICES && cvd_sql_next_row(sql, query)) {
        c->devices[c->device_count] = read_device(query);
        int at = 0;
        while (strcmp(c->devices[at].key, c->devices[c->device_count].key) != 0)
            at++;
        c->device_count += at == c->device_count;
    }
    sqlite3_finalize(query);
    return true;
}

/* A whole name beats a part of a key, so that "H100" need not be longer than every such name. */
static int likeness(const cvd_device *device, const char *name)
{
    if (strcasecmp(device->name, name) == 0 || strcasecmp(device->key, name) == 0)
        return 2;
    return strcasestr(device->key, name) != NULL;
}

static cvd_status choose_device(const census *c, cvd_device *out, cvd_error *err)
{
    const cvd_offline_query *query = c->query;
    int best = 1, matches = 0;
    cvd_text keys = {0};
    for (int i = 0; i < c->device_count; i++) {
        cvd_text_printf(&keys, "%s\"%s\"", i ? ", " : "", c->devices[i].key);
        const int score = likeness(&c->devices[i], query->name);
        if (score < best)
            continue;
        matches = score > best ? 1 : matches + 1;
        best = score;
        *out = c->devices[i];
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
    record *r = context;
    const cvd_sql_value values[] = {CVD_SQL_TEXT(r->device.key), CVD_SQL_TEXT(CVD_VERSION)};
    sqlite3_stmt *query = cvd_sql_query(sql,
                                        "SELECT name, revision FROM algorithms WHERE device = "
                                        "(SELECT id FROM devices WHERE key = ?) AND version = ?",
                                        values, CVD_COUNT(values));
    size_t count = 0;
    for (; count < MAX_ALGORITHMS && cvd_sql_next_row(sql, query); count++) {
        snprintf(r->names[count], sizeof r->names[count], "%s", cvd_sql_text(query, 0));
        r->algorithms[count] =
            (cvd_algorithm){.name = r->names[count], .revision = sqlite3_column_int(query, 1)};
        r->table[count] = &r->algorithms[count];
    }
    sqlite3_finalize(query);
    r->table[count] = &unrecorded;
    r->backend.algorithm_count = count + 1;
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

static bool add_offer(record *r, const cvd_algorithm *algorithm, sqlite3_stmt *row)
{
    if (r->offer_count == r->offer_capacity) {
        const size_t capacity = 2 * r->offer_capacity + 64;
        offer *grown = reallocarray(r->offers, capacity, sizeof *grown);
        if (!grown)
            return false;
        r->offers = grown;
        r->offer_capacity = capacity;
    }
    offer *o = &r->offers[r->offer_count++];
    *o = (offer){.problem = cvd_hash_text(CVD_HASH_START, cvd_sql_text(row, 2)),
                 .algorithm = algorithm,
                 .config = {.workspace_bytes = (size_t)sqlite3_column_int64(row, 3),
                            .estimate_s = sqlite3_column_double(row, 4)}};
    snprintf(o->config.text, sizeof o->config.text, "%s", cvd_sql_text(row, 1));
    return true;
}

static bool read_offers(cvd_sql *sql, void *context)
{
    record *r = context;
    const cvd_sql_value device[] = {CVD_SQL_TEXT(r->device.key)};
    sqlite3_stmt *query = cvd_sql_query(sql, r->select, device, 1);
    while (cvd_sql_next_row(sql, query))
        for (size_t i = 0; i + 1 < r->backend.algorithm_count; i++)
            if (strcmp(r->names[i], cvd_sql_text(query, 0)) == 0 &&
                !add_offer(r, r->table[i], query))
                cvd_sql_fail(sql, SQLITE_NOMEM, "out of host memory");
    sqlite3_finalize(query);
    return true;
}

static cvd_status fill(record *r, census *c, cvd_cache **caches, cvd_error *err)
{
    const size_t count = c->query->cache_count;
    for (size_t i = 0; i < count; i++)
        CVD_TRY(cvd_cache_create(&caches[i], c->query->cache_paths[i], i + 1 == count, err));
    for (size_t i = count; i-- > 0;)
        cvd_cache_read(caches[i], read_devices, c);
    CVD_TRY(choose_device(c, &r->device, err));
    r->device.backend = &r->backend;
    r->backend = (cvd_backend){.algorithms = r->table, .close = close_record};
    for (size_t i = count; i-- > 0;)
        if (cvd_cache_read(caches[i], read_algorithms, r))
            break;
    for (size_t s = 0; s < CVD_COUNT(select_offers); s++) {
        r->select = select_offers[s];
        for (size_t i = count; i-- > 0;)
            cvd_cache_read(caches[i], read_offers, r);
    }
    return CVD_OK;
}

cvd_status cvd_offline_device_open(cvd_device **out, const cvd_offline_query *query, cvd_error *err)
{
    record *r = calloc(1, sizeof *r);
    census *c = calloc(1, sizeof *c);
    cvd_cache **caches = calloc(query->cache_count + 1, sizeof(cvd_cache *));
    cvd_status status;
    if (r && c && caches) {
        c->query = query;
        status = fill(r, c, caches, err);
    } else {
        status = cvd_fail(err, CVD_ENOMEM, "read the cache: out of host memory");
    }
    for (size_t i = 0; caches && i < query->cache_count; i++)
        cvd_cache_destroy(caches[i]);
    free(caches);
    free(c);
    if (status == CVD_OK)
        *out = &r->device;
    else
        free(r); /* it has no offers yet */
    return status;
}
