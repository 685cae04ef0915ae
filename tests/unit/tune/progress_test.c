/* What a terminal sees of a race. */
#include "rig.h"

#include "tune/search/progress.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

static const struct {
    const char *term;
    unsigned short columns;
    const char *line;
} screens[] = {
    {"xterm", 80, "\rtuning net?[2J: 1 of 4 problems, about 3 min left\033[K\r\033[K"},
    {"xterm", 11, "\rtuning net\033[K\r\033[K"},
    {"dumb", 80, "convd: tuning net?[2J: 1 of 4 problems, about 3 min left\r\n"},
};

START_TEST(the_line_fits_the_screen_and_names_cannot_drive_it)
{
    const int screen = posix_openpt(O_RDWR | O_NOCTTY), saved = dup(STDERR_FILENO);
    ck_assert(screen >= 0 && grantpt(screen) == 0 && unlockpt(screen) == 0);
    const int terminal = open(ptsname(screen), O_RDWR | O_NOCTTY);
    ck_assert_int_eq(ioctl(terminal, TIOCSWINSZ, &(struct winsize){.ws_col = screens[_i].columns}),
                     0);
    setenv("TERM", screens[_i].term, 1);
    dup2(terminal, STDERR_FILENO);

    cvd_progress progress;
    cvd_progress_board board = {.lock = PTHREAD_MUTEX_INITIALIZER};
    cvd_progress_begin(&progress, &board, "net\033[2J", "Fake", 4, 100);
    progress.shown_ns = progress.start_ns -= INT64_C(55000000000);
    cvd_progress_advance(&progress, 1, 25);
    cvd_progress_end(&progress, true);
    dup2(saved, STDERR_FILENO);

    char shown[1024] = "";
    for (size_t length = 0; !strstr(shown, "convd: tuned"); length = strlen(shown))
        ck_assert_int_gt(read(screen, shown + length, sizeof shown - 1 - length), 0);
    assert_contains(shown, screens[_i].line);
    ck_assert_ptr_null(strstr(shown, "\033[2J"));
}
END_TEST

static void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, the_line_fits_the_screen_and_names_cannot_drive_it, 0,
                        sizeof screens / sizeof *screens);
}

int main(int argc, char **argv)
{
    return rig_main(argc, argv, "progress", add_tests);
}
