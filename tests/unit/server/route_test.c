#include "runner.h"

#include "base/arith.h"
#include "server/core/listener.h"
#include "server/core/model_registry.h"
#include "server/http/route.h"
#include "server/server.h"

#include <string.h>
#include <unistd.h>

static const struct {
    const char *path, *model;
    cvd_route_kind kind;
    cvd_control control;
    int version;
} routes[] = {
    {"/v2/health/live", "", CVD_ROUTE_CONTROL, CVD_CONTROL_LIVE, CVD_LATEST_VERSION},
    {"/v2/models/m", "m", CVD_ROUTE_CONTROL, CVD_CONTROL_MODEL, CVD_LATEST_VERSION},
    {"/v2/models/m/versions/12", "m", CVD_ROUTE_CONTROL, CVD_CONTROL_MODEL, 12},
    {"/v2/models/m/versions/0/infer", "m", CVD_ROUTE_INFER, CVD_CONTROL_NONE, 0},
    {"/v2/models/infer", "infer", CVD_ROUTE_CONTROL, CVD_CONTROL_MODEL, CVD_LATEST_VERSION},
    {"/v2/models/versions/config", "versions", CVD_ROUTE_CONTROL, CVD_CONTROL_MODEL_CONFIG,
     CVD_LATEST_VERSION},
    {"/v2/models/a%20b+%C3%a9%/ready", "a b+é%", CVD_ROUTE_CONTROL, CVD_CONTROL_MODEL_READY,
     CVD_LATEST_VERSION},
    {"/v2/models/m%2Finfer", "m/infer", CVD_ROUTE_CONTROL, CVD_CONTROL_MODEL, CVD_LATEST_VERSION},
};

START_TEST(path_gives_its_route)
{
    cvd_route route;
    cvd_error err;
    assert_ok(cvd_route_parse(&route, routes[_i].path, &err), &err);
    ck_assert_int_eq(route.kind, routes[_i].kind);
    ck_assert_int_eq(route.control, routes[_i].control);
    ck_assert_str_eq(route.model, routes[_i].model);
    ck_assert_int_eq(route.version, routes[_i].version);
}
END_TEST

START_TEST(other_paths_are_not_found)
{
    static const char *const paths[] = {"",
                                        "//",
                                        "/v2/models",
                                        "/v2/models//infer",
                                        "/v2/models/m%00x/infer",
                                        "/v2/models/m/versions/-1",
                                        "/v2/models/m/versions//infer",
                                        "/v2/models/m/infer/x",
                                        "/v2/models/m/versions/18446744073709551617"};
    cvd_route route;
    cvd_error err;
    for (size_t i = 0; i < CVD_COUNT(paths); i++)
        ck_assert_msg(cvd_route_parse(&route, paths[i], &err) == CVD_ENOENT, "%s", paths[i]);
}
END_TEST

START_TEST(a_name_is_valid_only_if_a_path_can_hold_it)
{
    static const char *const names[] = {"", ".", "..", "stats", "a/b", "a\nb", "caf\xe9"};
    cvd_route route;
    cvd_error err;
    for (size_t i = 0; i < CVD_COUNT(names); i++)
        ck_assert_msg(cvd_server_check_name(names[i], &err) == CVD_EINVAL, "%s", names[i]);

    char path[256] = "/v2/models/", *name = path + strlen(path);
    memset(name, 'n', CVD_MAX_MODEL_NAME_BYTES);
    assert_ok(cvd_server_check_name(name, &err), &err);
    assert_ok(cvd_route_parse(&route, path, &err), &err);
    name[CVD_MAX_MODEL_NAME_BYTES] = 'n';
    ck_assert_int_eq(cvd_server_check_name(name, &err), CVD_EINVAL);
    ck_assert_int_eq(cvd_route_parse(&route, path, &err), CVD_ENOENT);
}
END_TEST

START_TEST(a_path_without_a_version_reaches_the_highest)
{
    const cvd_served_model models[] = {{"m", 2}, {"m", 10}, {"m", 3}, {"n", 99}, {"m", 3}};
    cvd_registry registry = {0};
    cvd_error err;
    assert_ok(cvd_registry_fill(&registry, models, 4, &err), &err);
    ck_assert_int_eq(cvd_registry_find(&registry, "m", CVD_LATEST_VERSION, &err)->version, 10);
    ck_assert_int_eq(cvd_registry_find(&registry, "m", 3, &err)->version, 3);
    ck_assert_ptr_null(cvd_registry_find(&registry, "m", 99, &err));
    cvd_registry_free(&registry);
    ck_assert_int_eq(cvd_registry_fill(&registry, models, 5, &err), CVD_EINVAL);
    cvd_registry_free(&registry);
}
END_TEST

START_TEST(listening_names_a_bad_or_taken_address)
{
    static const char *const malformed[] = {
        "",         "8000", ":8000", "127.0.0.1:", "127.0.0.1:65536", "127.0.0.1:http",
        "::1:8000", "[::1]"};
    cvd_listener first, second;
    cvd_error err;
    for (size_t i = 0; i < CVD_COUNT(malformed); i++) {
        ck_assert_int_eq(cvd_listener_open(&first, malformed[i], "http", &err), CVD_EINVAL);
        ck_assert_msg(strstr(err.text, "expected HOST:PORT") != NULL, "%s", err.text);
    }
    assert_ok(cvd_listener_open(&first, "127.0.0.1:0", "http", &err), &err);
    ck_assert_int_eq(cvd_listener_open(&second, first.url + strlen("http://"), "http", &err),
                     CVD_EIO);
    ck_assert_msg(strstr(err.text, "in use") != NULL, "%s", err.text);
    close(first.socket);
}
END_TEST

int main(void)
{
    TCase *tests = tcase_create("route");
    tcase_add_loop_test(tests, path_gives_its_route, 0, CVD_COUNT(routes));
    tcase_add_test(tests, other_paths_are_not_found);
    tcase_add_test(tests, a_name_is_valid_only_if_a_path_can_hold_it);
    tcase_add_test(tests, a_path_without_a_version_reaches_the_highest);
    tcase_add_test(tests, listening_names_a_bad_or_taken_address);
    Suite *suite = suite_create("server route");
    suite_add_tcase(suite, tests);
    return run_suite(suite);
}
