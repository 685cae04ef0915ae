#include "tune/search/progress.h"

#include "base/clock.h"
#include "base/log.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

static const double REDRAW_S = 0.1, PLAIN_LINE_S = 5;

/* NaN until enough is done for an estimate. */
static double seconds_left(const cvd_progress *progress)
{
    const double share = progress->work_done / progress->work;
    if (!(share > 0.01 && share < 1))
        return NAN;
    return ceil(cvd_seconds_since(progress->start_ns) * (1 - share) / share);
}

static void post(const cvd_progress *progress, bool racing)
{
    cvd_progress_board *board = progress->board;
    if (!board)
        return;
    pthread_mutex_lock(&board->lock);
    board->now.racing = racing;
    board->now.problem_count = progress->problem_count;
    board->now.problems_done = progress->problems_done;
    board->now.share_done = fmin(progress->work_done / progress->work, 1);
    board->now.seconds_left = seconds_left(progress);
    pthread_mutex_unlock(&board->lock);
}

void cvd_progress_begin(cvd_progress *progress, cvd_progress_board *board, const char *name,
                        const char *device_name, int problem_count, double work)
{
    const char *terminal = getenv("TERM");
    *progress = (cvd_progress){
        .board = board,
        .problem_count = problem_count,
        .work = work,
        .start_ns = cvd_now_ns(),
        .shown_ns = cvd_now_ns(),
        .on_terminal = isatty(STDERR_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0),
    };
    /* Printable ASCII alone cannot drive the terminal, and takes one column a byte. */
    snprintf(progress->name, sizeof progress->name, "%s", name);
    for (char *at = progress->name; *at; at++)
        if (*at < ' ' || *at > '~')
            *at = '?';
    cvd_log_info("tuning %s on %s: %d problem%s to race", name, device_name, problem_count,
                 problem_count == 1 ? "" : "s");
    pthread_mutex_lock(&board->lock);
    snprintf(board->now.name, sizeof board->now.name, "%s", name);
    pthread_mutex_unlock(&board->lock);
    post(progress, true);
}

static void describe(const cvd_progress *progress, char *line, size_t capacity)
{
    char left[40] = "";
    const double left_s = seconds_left(progress);
    if (left_s < 120)
        snprintf(left, sizeof left, ", about %.0f s left", left_s);
    else if (!isnan(left_s))
        snprintf(left, sizeof left, ", about %.0f min left", left_s / 60);
    snprintf(line, capacity, "tuning %s: %d of %d problems%s", progress->name,
             progress->problems_done, progress->problem_count, left);
}

/* A line that wrapped could not be redrawn. */
static int usable_columns(void)
{
    struct winsize size;
    return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col - 1 : 79;
}

void cvd_progress_advance(cvd_progress *progress, int problems, double work)
{
    progress->problems_done += problems;
    progress->work_done += work;
    post(progress, true);
    const bool missing = progress->on_terminal && !progress->line_drawn;
    const double interval_s = progress->on_terminal ? REDRAW_S : PLAIN_LINE_S;
    if (!missing && cvd_seconds_since(progress->shown_ns) < interval_s)
        return;
    progress->shown_ns = cvd_now_ns();

    char line[160];
    describe(progress, line, sizeof line);
    if (progress->on_terminal)
        fprintf(stderr, "\r%.*s\033[K", usable_columns(), line);
    else
        cvd_log_info("%s", line);
    progress->line_drawn = progress->on_terminal;
}

void cvd_progress_clear(cvd_progress *progress)
{
    if (progress->line_drawn)
        fputs("\r\033[K", stderr);
    progress->line_drawn = false;
}

void cvd_progress_end(cvd_progress *progress, bool succeeded)
{
    cvd_progress_clear(progress);
    post(progress, false);
    if (succeeded && progress->problem_count > 0)
        cvd_log_info("tuned %s in %.1f s", progress->name, cvd_seconds_since(progress->start_ns));
}
