#include "tune/cache/sql.h"

#include <stdio.h>

void cvd_sql_fail(cvd_sql *sql, int code, const char *message)
{
    if (sql->code != SQLITE_OK)
        return;
    sql->code = code;
    snprintf(sql->message, sizeof sql->message, "%s", message);
}

static void check(cvd_sql *sql, int code)
{
    if (code != SQLITE_OK && code != SQLITE_ROW && code != SQLITE_DONE)
        cvd_sql_fail(sql, code, sqlite3_errmsg(sql->db));
}

void cvd_sql_script(cvd_sql *sql, const char *script)
{
    if (sql->code == SQLITE_OK)
        check(sql, sqlite3_exec(sql->db, script, NULL, NULL, NULL));
}

static int bind(sqlite3_stmt *query, int position, const cvd_sql_value *value)
{
    if (value->type == SQLITE_TEXT)
        return sqlite3_bind_text(query, position, value->text, -1, SQLITE_STATIC);
    if (value->type == SQLITE_INTEGER)
        return sqlite3_bind_int64(query, position, value->integer);
    return sqlite3_bind_double(query, position, value->real);
}

sqlite3_stmt *cvd_sql_query(cvd_sql *sql, const char *text, const cvd_sql_value *values,
                            size_t count)
{
    sqlite3_stmt *query = NULL;
    if (sql->code == SQLITE_OK)
        check(sql, sqlite3_prepare_v2(sql->db, text, -1, &query, NULL));
    for (size_t i = 0; query && i < count; i++)
        check(sql, bind(query, (int)i + 1, &values[i]));
    return query;
}

bool cvd_sql_next_row(cvd_sql *sql, sqlite3_stmt *query)
{
    if (sql->code != SQLITE_OK)
        return false;
    const int code = sqlite3_step(query);
    check(sql, code);
    return code == SQLITE_ROW;
}

int64_t cvd_sql_run(cvd_sql *sql, const char *text, const cvd_sql_value *values, size_t count)
{
    sqlite3_stmt *query = cvd_sql_query(sql, text, values, count);
    const int64_t first = cvd_sql_next_row(sql, query) ? sqlite3_column_int64(query, 0) : 0;
    sqlite3_finalize(query);
    return first;
}

int64_t cvd_sql_change(cvd_sql *sql, const char *text, const cvd_sql_value *values, size_t count)
{
    cvd_sql_run(sql, text, values, count);
    return sql->code == SQLITE_OK ? sqlite3_changes(sql->db) : 0;
}

int64_t cvd_sql_copy(cvd_sql *from, const char *select, cvd_sql *to, const char *insert)
{
    sqlite3_stmt *rows = cvd_sql_query(from, select, NULL, 0);
    sqlite3_stmt *writer = cvd_sql_query(to, insert, NULL, 0);
    int64_t changed = 0;
    while (to->code == SQLITE_OK && cvd_sql_next_row(from, rows)) {
        for (int i = 0; i < sqlite3_column_count(rows); i++)
            check(to, sqlite3_bind_value(writer, i + 1, sqlite3_column_value(rows, i)));
        cvd_sql_next_row(to, writer);
        changed += sqlite3_changes(to->db);
        sqlite3_reset(writer);
    }
    sqlite3_finalize(writer);
    sqlite3_finalize(rows);
    return changed;
}

const char *cvd_sql_text(sqlite3_stmt *query, int column)
{
    const unsigned char *text = sqlite3_column_text(query, column);
    return text ? (const char *)text : "";
}
