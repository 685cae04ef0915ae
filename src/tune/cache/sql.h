/* sql.h: SQLite statements whose values are always bound. After the first failure later calls do
 * nothing, so a transaction is checked once, at its end. */
#pragma once

#include "base/arith.h"

#include <sqlite3.h>
#include <stddef.h>

typedef struct {
    sqlite3 *db;
    int code; /* SQLITE_OK, or the first failure's extended code */
    char message[200];
} cvd_sql;

typedef struct {
    int type;
    const char *text;
    int64_t integer;
    double real; /* NaN is stored as NULL */
} cvd_sql_value;

#define CVD_SQL_TEXT(value) ((cvd_sql_value){.type = SQLITE_TEXT, .text = (value)})
#define CVD_SQL_INTEGER(value) ((cvd_sql_value){.type = SQLITE_INTEGER, .integer = (value)})
#define CVD_SQL_REAL(value) ((cvd_sql_value){.type = SQLITE_FLOAT, .real = (value)})
#define CVD_SQL_BYTES(value) CVD_SQL_INTEGER((value) > INT64_MAX ? INT64_MAX : (int64_t)(value))

/* Records a failure, unless there already is one. */
void cvd_sql_fail(cvd_sql *sql, int code, const char *message);

/* Statements without values or rows. */
void cvd_sql_script(cvd_sql *sql, const char *script);

/* NULL after a failure. The values must live until the caller's sqlite3_finalize. */
sqlite3_stmt *cvd_sql_query(cvd_sql *sql, const char *text, const cvd_sql_value *values,
                            size_t count);
bool cvd_sql_next_row(cvd_sql *sql, sqlite3_stmt *query);

/* Runs a statement and gives the first column of its first row, or 0. */
int64_t cvd_sql_run(cvd_sql *sql, const char *text, const cvd_sql_value *values, size_t count);

/* Runs a statement and gives how many rows it changed. */
int64_t cvd_sql_change(cvd_sql *sql, const char *text, const cvd_sql_value *values, size_t count);

/* Runs `insert` on each row that `select` gives, with its columns as values. Gives how many rows
 * that changed. */
int64_t cvd_sql_copy(cvd_sql *from, const char *select, cvd_sql *to, const char *insert);

/* Never NULL. */
const char *cvd_sql_text(sqlite3_stmt *query, int column);
