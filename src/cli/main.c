#include "base/log.h"
#include "base/version.h"
#include "cli/commands/commands.h"
#include "cli/commands/describe.h"
#include "cli/options/options.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static const cvd_command_entry commands[CVD_COMMAND_COUNT] = {
    [CVD_COMMAND_SERVE] = {"serve", "MODEL...", "Tune if need be, and answer requests over HTTP",
                           cvd_command_serve},
    [CVD_COMMAND_TUNE] = {"tune", "MODEL...", "Fill the tuning cache and exit", cvd_command_tune},
    [CVD_COMMAND_EXPLAIN] = {"explain", "MODEL", "Show which algorithm runs each layer, and why",
                             cvd_command_explain},
    [CVD_COMMAND_BENCH] = {"bench", "MODEL", "Time a network, or single layers, on the device",
                           cvd_command_bench},
    [CVD_COMMAND_RUN] = {"run", "MODEL INPUT...", "Run a network on JPEG, PNG or .npy files",
                         cvd_command_run},
    [CVD_COMMAND_CONVERT] = {"convert", "IN.onnx OUT.json", "Write an ONNX model as a layer list",
                             cvd_command_convert},
    [CVD_COMMAND_CALIBRATE] = {"calibrate", "MODEL FOLDER",
                               "Find 8-bit scales, and the error that they give",
                               cvd_command_calibrate},
    [CVD_COMMAND_CACHE_LIST] = {"cache list", "", "Show a cache's devices, plans, pins and bans",
                                cvd_command_cache_list},
    [CVD_COMMAND_CACHE_EXPORT] = {"cache export", "FILE", "Write the caches as one read-only file",
                                  cvd_command_cache_export},
    [CVD_COMMAND_CACHE_MERGE] = {"cache merge", "FILE...",
                                 "Add other caches or exports to the cache",
                                 cvd_command_cache_merge},
    [CVD_COMMAND_CACHE_CHECK] = {"cache check", "MODEL...",
                                 "Say whether a frozen start would succeed",
                                 cvd_command_cache_check},
    [CVD_COMMAND_CACHE_PRUNE] = {"cache prune", "", "Delete outdated results and plans",
                                 cvd_command_cache_prune},
    [CVD_COMMAND_CACHE_PIN] = {"cache pin", "CANDIDATE MODEL", "Make a candidate win",
                               cvd_command_cache_pin},
    [CVD_COMMAND_CACHE_BAN] = {"cache ban", "CANDIDATE [MODEL]", "Keep a candidate from running",
                               cvd_command_cache_ban},
};

static void print_overview(FILE *to)
{
    fputs("convd serves convolutional networks over HTTP.\n\n", to);
    for (int i = 0; i < CVD_COMMAND_COUNT; i++)
        fprintf(to, "  convd %-12s %-17s   %s\n", commands[i].name, commands[i].operands,
                commands[i].summary);
    fputs("\n`convd COMMAND --help` lists a command's options; `convd --version` gives the "
          "version.\n",
          to);
}

static void print_options(int command, bool per_model)
{
    for (const cvd_option *option = cvd_options; option < cvd_options + cvd_option_count;
         option++) {
        if (option->per_model != per_model || !(option->commands & 1U << command))
            continue;
        char usage[64];
        snprintf(usage, sizeof usage, "--%s %s", option->name, option->value ? option->value : "");
        printf("  %-28s%s", usage, option->help);
        if (option->initial)
            printf(" (default: %s)", option->initial);
        putchar('\n');
    }
}

static void print_help(int command)
{
    const char *operands = commands[command].operands;
    const bool takes_model = strstr(operands, "MODEL") != NULL;
    printf("Usage: convd %s [OPTION...] %s\n%s.\n", commands[command].name, operands,
           commands[command].summary);
    if (strstr(operands, "CANDIDATE"))
        puts("CANDIDATE is an algorithm, or \"ALGORITHM CONFIGURATION\" as explain shows them.");
    if (takes_model)
        puts("MODEL is a layer list, an ONNX file or a Triton repository: PATH, or NAME=PATH.");
    puts("\nOptions:");
    print_options(command, false);
    if (takes_model)
        puts("\nModel options:");
    print_options(command, true);
    puts("\nEach is also a variable (CONVD_MAX_BATCH) and a key of the configuration (max_batch).\n"
         "Flags beat variables, and variables beat the file.");
}

static cvd_status find_command(const char *word, int *out, cvd_error *err)
{
    const char *names[CVD_COMMAND_COUNT];
    for (*out = 0; *out < CVD_COMMAND_COUNT; ++*out) {
        names[*out] = commands[*out].name;
        if (strcmp(word, names[*out]) == 0)
            return CVD_OK;
    }
    if (word[0] == '-')
        return cvd_fail(err, CVD_EINVAL, "a command must come before %s; see `convd --help`", word);
    const char *near = cvd_near_word(word, names, CVD_COMMAND_COUNT);
    if (near)
        return cvd_fail(err, CVD_EINVAL, "unknown command \"%s\"; did you mean %s?", word, near);
    return cvd_fail(err, CVD_EINVAL, "unknown command \"%s\"; see `convd --help`", word);
}

static cvd_exit run_command(int command, const char *const *arguments, cvd_error *err)
{
    cvd_settings settings;
    cvd_exit outcome = CVD_EXIT_DONE;
    if (cvd_settings_read(&settings, (cvd_command_id)command, arguments,
                          (const char *const *)environ, err))
        outcome = err->status == CVD_ENOMEM ? CVD_EXIT_FAILED : CVD_EXIT_USAGE;
    else if (settings.help)
        print_help(command);
    else
        outcome = commands[command].run(&settings, err);
    cvd_settings_free(&settings);
    return outcome;
}

static bool asks_for_help(const char *word)
{
    return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0;
}

static cvd_exit dispatch(int count, const char *const *words, cvd_error *err)
{
    if (count == 4 && strcmp(words[0], CVD_RACER_COMMAND) == 0)
        return cvd_command_racer(words[1], words[2], words[3], err);
    if (strcmp(words[0], "--version") == 0) {
        puts("convd " CVD_VERSION);
        return CVD_EXIT_DONE;
    }
    if (strcmp(words[0], "--describe") == 0)
        return cvd_describe(count == 2 ? words[1] : "", commands, err);
    const bool wants_help = asks_for_help(words[0]);
    words += wants_help;
    const bool in_group = words[0] && strcmp(words[0], "cache") == 0;
    const char *last = words[in_group];
    if (last ? asks_for_help(last) : wants_help) {
        print_overview(stdout);
        return CVD_EXIT_DONE;
    }
    if (!last || (in_group && last[0] == '-'))
        return cvd_fail_usage(
            err, "cache needs one of list, export, merge, check, prune, pin or ban after it");
    char name[256];
    snprintf(name, sizeof name, "%s%s", in_group ? "cache " : "", last);
    int command;
    if (find_command(name, &command, err))
        return CVD_EXIT_USAGE;
    return run_command(command,
                       wants_help ? (const char *[]){"--help", NULL} : words + 1 + in_group, err);
}

static void end_on_signal(int number)
{
    _exit(128 + number);
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        print_overview(stderr);
        return CVD_EXIT_USAGE;
    }
    signal(SIGXFSZ, SIG_IGN); /* a cache that may not grow is only a failed write */
    signal(SIGPIPE, SIG_IGN); /* a client, a racer or a reader of our output may go at any time */
    /* The first process of a container gets only the signals that it has handlers for. */
    if (getpid() == 1) {
        signal(SIGTERM, end_on_signal);
        signal(SIGINT, end_on_signal);
    }

    cvd_error err;
    const cvd_exit outcome = dispatch(argc - 1, (const char *const *)argv + 1, &err);
    if (outcome != CVD_EXIT_DONE) {
        cvd_log_error("%s", err.text);
        return (int)outcome;
    }
    if (fflush(stdout) != 0 || ferror(stdout)) {
        if (errno != EPIPE)
            cvd_log_error("cannot write the results to standard output");
        return CVD_EXIT_FAILED;
    }
    return CVD_EXIT_DONE;
}
