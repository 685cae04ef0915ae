/* The sweeps are given their times, so nothing here waits. */
#include "server/core/connections.h"

#include "base/awake.h"
#include "runner.h"
#include "server/core/limits.h"

#include <sys/socket.h>
#include <unistd.h>

enum { CLIENTS = 3, SERVER = 0, CLIENT = 1, MEMORY_BYTES = 100 };

static cvd_connections connections;
static cvd_connection *uploads[CLIENTS];
static int sockets[CLIENTS][2];
static int64_t now_ns;
static const char port, other_port;

static void pass_ms(int64_t ms)
{
    cvd_connections_sweep(&connections, now_ns += ms * 1000000);
}

static void begin_uploads(void)
{
    cvd_connections_init(&connections, 0);
    now_ns = cvd_awake_ns();
    for (int i = 0; i < CLIENTS; i++) {
        ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets[i]), 0);
        uploads[i] = cvd_connections_add(&connections, &port, sockets[i][SERVER], NULL);
        ck_assert(cvd_connection_enter(uploads[i], CVD_CONNECTION_RECEIVING));
        cvd_connection_note_memory(uploads[i], MEMORY_BYTES);
        pass_ms(1);
    }
}

static void end_uploads(void)
{
    for (int i = 0; i < CLIENTS; i++) {
        cvd_connections_remove(&connections, uploads[i]);
        close(sockets[i][SERVER]);
        close(sockets[i][CLIENT]);
    }
}

/* A letter for each upload: open or evicted. */
static void assert_fates(const char *expected)
{
    char fates[CLIENTS + 1] = "";
    for (int i = 0; i < CLIENTS; i++)
        fates[i] = cvd_connection_read_fate(uploads[i]) == CVD_CONNECTION_STALLED ? 'e' : 'o';
    ck_assert_str_eq(fates, expected);
}

/* With a limit of 0, the shortage is exactly what is asked for. */
static bool free_memory(const cvd_connection *spared, int64_t bytes)
{
    cvd_admission *admission;
    ck_assert_int_eq(cvd_admission_create(&admission, 0, &(cvd_error){0}), CVD_OK);
    const bool freed = cvd_connections_free_memory(&connections, spared, admission, bytes);
    cvd_admission_destroy(admission);
    return freed;
}

START_TEST(only_as_many_go_as_must_and_the_oldest_first)
{
    ck_assert(!free_memory(NULL, 1));
    pass_ms(100 * (int64_t)CVD_STALL_MS);
    assert_fates("ooo");
    ck_assert(free_memory(NULL, MEMORY_BYTES + 1));
    ck_assert(free_memory(NULL, 2 * (int64_t)MEMORY_BYTES));
    assert_fates("eeo");
    ck_assert(!free_memory(uploads[2], 3 * (int64_t)MEMORY_BYTES));
    assert_fates("eeo");
}
END_TEST

START_TEST(a_steady_upload_stays_and_a_trickle_goes)
{
    for (int i = 0; i < 10; i++) {
        cvd_connection_note_bytes(uploads[0], CVD_STALL_BYTES / 2);
        cvd_connection_note_bytes(uploads[1], 1);
        pass_ms(CVD_STALL_MS / 2);
    }
    ck_assert(!cvd_connections_free_connections(&connections, &other_port, 1));
    assert_fates("ooo");
    ck_assert(!cvd_connections_free_connections(&connections, &port, CLIENTS));
    assert_fates("oee");
}
END_TEST

START_TEST(a_client_that_waits_for_the_server_stays)
{
    ck_assert(cvd_connection_enter(uploads[0], CVD_CONNECTION_WAITING));
    ck_assert_int_eq(write(sockets[1][CLIENT], "unread", 6), 6);
    pass_ms(1);
    pass_ms(CVD_STALL_MS);
    ck_assert(!cvd_connections_free_connections(&connections, &port, CLIENTS));
    assert_fates("ooe");
}
END_TEST

int main(void)
{
    TCase *tests = tcase_create("stalls");
    tcase_add_checked_fixture(tests, begin_uploads, end_uploads);
    tcase_add_test(tests, only_as_many_go_as_must_and_the_oldest_first);
    tcase_add_test(tests, a_steady_upload_stays_and_a_trickle_goes);
    tcase_add_test(tests, a_client_that_waits_for_the_server_stays);
    Suite *suite = suite_create("server connections");
    suite_add_tcase(suite, tests);
    return run_suite(suite);
}
