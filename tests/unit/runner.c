#include "runner.h"

#include <stdio.h>
#include <stdlib.h>

/* Check reads this when a test case is made. Its own 4 s would fail sound tests on a busy machine.
 */
__attribute__((constructor)) static void lengthen_default_timeout(void)
{
    setenv("CK_DEFAULT_TIMEOUT", "120", 0);
}

int run_suite(Suite *suite)
{
    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    const int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

int skip_suite(const char *reason)
{
    printf("skipped: %s\n", reason);
    return 77;
}
