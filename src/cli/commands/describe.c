#include "cli/commands/describe.h"

#include "base/version.h"
#include "cli/options/options.h"
#include "cli/options/schema.h"

#include <stdio.h>
#include <string.h>

static void print_roff(const char *text)
{
    for (; *text; text++) {
        if (*text == '-' || *text == '\\')
            fputs(*text == '-' ? "\\-" : "\\e", stdout);
        else if (*text == '`')
            fputs("\\(aq", stdout);
        else
            putchar(*text);
    }
}

static void print_manual_entry(const char *name, const char *value, const char *text)
{
    fputs(".TP\n\\fB", stdout);
    print_roff(name);
    fputs(value && *value ? "\\fR \\fI" : "", stdout);
    print_roff(value ? value : "");
    fputs("\\fR\n\\&", stdout);
    print_roff(text);
}

static void print_manual_options(const cvd_command_entry *commands, bool per_model)
{
    for (const cvd_option *option = cvd_options; option < cvd_options + cvd_option_count;
         option++) {
        if (option->per_model != per_model)
            continue;
        print_manual_entry(cvd_option_spell(option, CVD_SPELL_FLAG).text, option->value,
                           option->help);
        if (option->initial) {
            fputs(" (default: ", stdout);
            print_roff(option->initial);
            putchar(')');
        }
        const char *separator = "\n.br\nFor ";
        for (int i = 0; i < CVD_COMMAND_COUNT && !per_model; i++) {
            if (option->commands & 1U << i) {
                printf("%s%s", separator, commands[i].name);
                separator = ", ";
            }
        }
        puts(per_model ? "" : ".");
    }
}

static void print_manual(const cvd_command_entry *commands)
{
    puts(".TH CONVD 1 \"\" \"convd " CVD_VERSION "\" \"User Commands\"\n"
         ".SH NAME\nconvd \\- serve convolutional networks over HTTP\n"
         ".SH SYNOPSIS\n.B convd\n.I COMMAND\n.RI [ OPTION ...]\n.RI [ MODEL ...]\n"
         ".SH DESCRIPTION\n"
         "convd races its convolution algorithms once per layer on the GPU or CPU at hand,\n"
         "keeps the winners in a tuning cache, and answers KServe v2 requests.\n.PP\n"
         ".I MODEL\nis a layer list, an ONNX file or a Triton model repository, given as\n"
         ".I PATH\nor\n.IR NAME = PATH .\n"
         ".SH COMMANDS");
    for (int i = 0; i < CVD_COMMAND_COUNT; i++) {
        print_manual_entry(commands[i].name, commands[i].operands, commands[i].summary);
        puts(".");
    }
    puts(".SH OPTIONS");
    print_manual_options(commands, false);
    puts(".SH MODEL OPTIONS\nThese apply to every model; a configuration can set them for one.");
    print_manual_options(commands, true);
    puts(".SH ENVIRONMENT\nEach option is also a variable, such as\n.BR CONVD_MAX_BATCH ,\n"
         "and a key of the configuration, such as\n.BR max_batch .\n"
         "Flags beat variables, and variables beat the file.\n"
         ".SH SIGNALS\n"
         ".TP\n.B SIGHUP\nRead the token file and the models again.\n"
         ".TP\n.BR SIGTERM \", \" SIGINT\nFail readiness, finish the accepted requests and exit.\n"
         ".SH FILES\n"
         ".TP\n.I $XDG_CACHE_HOME/convd/tuning.db\nThe default tuning cache, or else under\n"
         ".IR \\(ti/.cache .\n"
         ".TP\n.I /etc/convd/convd.json\nThe configuration that convd.service names.\n"
         ".SH EXIT STATUS\n0 when done, 1 after a failure, and 2 for wrong usage.\n"
         ".SH SEE ALSO\nThe manual, in\n.I share/doc/convd\nunder the installation's prefix.");
}

static const char completion_head[] =
    "# Bash completion for convd, written by `convd --describe completion`.\n"
    "_convd() {\n"
    "    local now=${COMP_WORDS[COMP_CWORD]} before=${COMP_WORDS[COMP_CWORD - 1]}\n"
    "    local command=${COMP_WORDS[1]} flags='' words=''\n"
    "    [[ $command == cache ]] && command+=\" ${COMP_WORDS[2]}\"\n"
    "    # Bash splits --flag=value into three words.\n"
    "    [[ $now == = ]] && now=''\n"
    "    [[ $before == = ]] && before=${COMP_WORDS[COMP_CWORD - 2]}\n";

static const char completion_tail[] =
    "    esac\n"
    "    [[ $now == -* ]] && words=\"$flags --help\"\n"
    "    ((COMP_CWORD == 1)) && words=\"$commands --help --version\"\n"
    "    ((COMP_CWORD == 2)) && [[ $before == cache ]] && words=$cache_commands\n"
    "    mapfile -t COMPREPLY < <(compgen -W \"$words\" -- \"$now\")\n"
    "    # With no words to offer, bash completes file names.\n"
    "    [[ -z $words ]] || compopt +o default 2>/dev/null || true\n"
    "}\n"
    "complete -o default -F _convd convd\n";

static void print_command_words(const cvd_command_entry *commands, bool of_cache)
{
    printf("    local %s", of_cache ? "cache_commands='" : "commands='cache");
    for (int i = 0; i < CVD_COMMAND_COUNT; i++) {
        const char *second = strchr(commands[i].name, ' ');
        if (of_cache == (second != NULL))
            printf(" %s", second ? second + 1 : commands[i].name);
    }
    puts("'");
}

static void print_completion(const cvd_command_entry *commands)
{
    fputs(completion_head, stdout);
    print_command_words(commands, false);
    print_command_words(commands, true);
    puts("    case $command in");
    for (int i = 0; i < CVD_COMMAND_COUNT; i++) {
        printf("    '%s') flags='", commands[i].name);
        for (const cvd_option *option = cvd_options; option < cvd_options + cvd_option_count;
             option++)
            if (option->commands & 1U << i)
                printf(" --%s", option->name);
        puts("' ;;");
    }
    puts("    esac\n    case $before in");
    for (const cvd_option *option = cvd_options; option < cvd_options + cvd_option_count; option++)
        if (option->choices)
            printf("    --%s) words='%s' ;;\n", option->name, option->choices);
    fputs(completion_tail, stdout);
}

cvd_exit cvd_describe(const char *what, const cvd_command_entry commands[CVD_COMMAND_COUNT],
                      cvd_error *err)
{
    if (strcmp(what, "manual") == 0)
        print_manual(commands);
    else if (strcmp(what, "completion") == 0)
        print_completion(commands);
    else if (strcmp(what, "schema") == 0)
        return cvd_exit_for(cvd_config_schema_print(err));
    else
        return cvd_fail_usage(err, "--describe takes manual, completion or schema");
    return CVD_EXIT_DONE;
}
