#include "tune/cache/listing.h"

#include "tune/cache/cache.h"

#define WANTED(key) " instr(lower(" key "), lower(?1)) "

static const struct {
    const char *name, *select;
} sections[] = {
    {"devices",
     "SELECT name AS device_name, key AS device_key, "
     "(SELECT coalesce(group_concat(DISTINCT version), '') FROM builds WHERE device = d.id) AS "
     "versions, "
     "(SELECT count(*) FROM problems WHERE device = d.id) AS problems, "
     "(SELECT count(*) FROM results JOIN problems ON id = problem WHERE device = d.id) AS results, "
     "(SELECT count(*) FROM results JOIN problems ON id = problem WHERE device = d.id "
     "AND provisional) AS provisional_results FROM devices d WHERE" WANTED("key") "ORDER BY key"},
    {"plans",
     "SELECT name AS device_name, key AS device_key, graph, inputs, precision, batch, "
     "workspace_limit_bytes, hash AS plan_hash, seconds * 1e6 AS network_us, "
     "CASE WHEN provisional THEN 'provisional' ELSE 'firm' END AS state, version, date "
     "FROM plans JOIN devices ON devices.id = device WHERE" WANTED(
         "key") "ORDER BY key, graph, inputs, precision, workspace_limit_bytes, batch, plans.id"},
    {"rules",
     "SELECT kind, algorithm, config, device_key, coalesce(summary, problem_key) AS shape, batch, "
     "precision, note, date FROM rules LEFT JOIN devices ON devices.key = device_key "
     "LEFT JOIN problems ON device = devices.id AND problems.key = problem_key "
     "WHERE device_key = '' OR" WANTED("device_key") "ORDER BY kind, device_key, shape, batch"},
    {"excluded",
     "SELECT name AS device_name, devices.key AS device_key, summary AS shape, batch, precision, "
     "algorithm, revision, config, status AS outcome, fault AS reason FROM results "
     "JOIN problems ON problems.id = problem JOIN devices ON devices.id = device "
     "WHERE status IN ('wrong', 'crashed', 'timed_out') AND" WANTED(
         "devices.key") "ORDER BY devices.key, algorithm, config, summary, batch"},
};

typedef struct {
    const char *device_part;
    cvd_listing_reader *reader;
    void *context;
} listing;

static bool list_sections(cvd_sql *sql, void *context)
{
    const listing *l = context;
    const cvd_sql_value device[] = {CVD_SQL_TEXT(l->device_part)};
    for (size_t i = 0; i < CVD_COUNT(sections); i++) {
        sqlite3_stmt *query = cvd_sql_query(sql, sections[i].select, device, 1);
        while (cvd_sql_next_row(sql, query))
            l->reader(sections[i].name, query, l->context);
        sqlite3_finalize(query);
    }
    return true;
}

cvd_status cvd_cache_list(const char *path, const char *device_part, cvd_listing_reader *reader,
                          void *context, cvd_error *err)
{
    return cvd_cache_use(path, CVD_CACHE_READ, list_sections,
                         &(listing){device_part, reader, context}, err);
}

typedef struct {
    const cvd_candidate_name *name;
    bool found;
} search;

static bool find_mention(cvd_sql *sql, void *context)
{
    search *s = context;
    const cvd_sql_value values[] = {CVD_SQL_TEXT(s->name->algorithm),
                                    CVD_SQL_TEXT(s->name->config)};
    s->found = cvd_sql_run(sql, "SELECT 1 FROM results WHERE algorithm = ? AND ? IN ('', config)",
                           values, CVD_COUNT(values));
    return s->found;
}

bool cvd_cache_mentions(const char *path, const cvd_candidate_name *name)
{
    search s = {.name = name};
    cvd_error ignored;
    cvd_cache_use(path, CVD_CACHE_READ, find_mention, &s, &ignored);
    return s.found;
}
