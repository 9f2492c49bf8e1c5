/* `gpufs ctl DIR` on a terminal: a prompt with history, help and completion. */
#include "tools/cli/control.h"
#include "tools/console/console.h"

#include <ctype.h>
#include <editline/readline.h>
#include <signal.h>

#define HISTORY_LINES 1000
/* A name may follow any of these, in an option, an argument or an expression. */
#define WORD_BREAKS " \t=:,{(+*?<>&|!"

/* What `.ctl` reads as: for each command a line of usage, and an indented line. */
static char *manual;
static volatile sig_atomic_t interrupted;

struct matches {
    const char *typed;
    char **words;
    size_t count;
};

static void on_interrupt(int signal)
{
    (void)signal;
    interrupted = 1;
}

static const char *next_entry(const char *entry)
{
    do
        entry = strchrnul(entry, '\n');
    while (*entry && *++entry == ' ');
    return entry;
}

static void print_help(const char *verb)
{
    bool found = false;
    for (const char *entry = manual; *entry; entry = next_entry(entry))
        if (!*verb || (after_prefix(entry, verb) && strchr(" \n", entry[strlen(verb)])))
            found = fwrite(entry, (size_t)(next_entry(entry) - entry), 1, stdout);
    if (!*verb)
        puts("help [COMMAND]\n    prints this list, or one entry of it\nquit\n    leaves, as Ctrl-D does");
    else if (!found)
        fprintf(stderr, "error: no command \"%s\": help lists them\n", verb);
    fflush(stdout);
}

static void match_verbs(struct matches *matches)
{
    for (const char *entry = manual; *entry; entry = next_entry(entry))
        if (after_prefix(entry, matches->typed))
            *APPEND(matches->words, matches->count) = format("%.*s", (int)strcspn(entry, " \n"), entry);
    for (const char *const *own = (const char *[]){"help", "quit", NULL}; *own; own++)
        if (after_prefix(*own, matches->typed))
            *APPEND(matches->words, matches->count) = copy_text(*own);
}

/* Others may have chosen the names, so one that a terminal would act on is not offered. */
static bool is_printable(const char *name)
{
    AUTO(blob_clear) struct blob escaped = {0};
    FILE *out = blob_open(&escaped);
    print_escaped(out, name, strlen(name));
    fclose(out);
    return strcmp(escaped.bytes, name) == 0 && !strpbrk(name, "\t\n");
}

static void match_names(struct matches *matches)
{
    const char *start = basename(matches->typed);
    AUTO_FREE char *folder = format("%.*s", (int)(start - matches->typed), matches->typed);
    DIR *listing = opendir(*folder ? folder : ".");
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        const char *name = entry->d_name, *quote = strpbrk(name, " '") ? "\"" : "";
        if (!after_prefix(name, start) || (*name == '.' && *start != '.') || !is_printable(name))
            continue;
        if (strchr(name, '"'))
            quote = "'";
        AUTO_FREE char *path = format("%s%s", folder, name);
        *APPEND(matches->words, matches->count) =
            format("%s%s%s%s%s", folder, quote, name, quote, is_directory(path) ? "/" : "");
    }
    if (listing)
        closedir(listing);
}

/* libedit asks for the matches one by one, and frees them. */
static char *next_match(const char *typed, int asked_before)
{
    static struct matches matches;
    if (!asked_before) {
        free(matches.words);
        matches = (struct matches){.typed = typed};
        const char *line = rl_line_buffer + strspn(rl_line_buffer, " \t");
        bool first_word = line + strlen(typed) >= rl_line_buffer + rl_point;
        (first_word || after_prefix(line, "help ") ? match_verbs : match_names)(&matches);
        const char *only = matches.count == 1 ? matches.words[0] : "/";
        rl_completion_append_character = has_extension(only, "cu") ? ':' : ' ';
        if (only[strlen(only) - 1] == '/')
            rl_completion_append_character = '\0';
    }
    return matches.count ? matches.words[--matches.count] : NULL;
}

static char **complete(const char *typed, int start, int end)
{
    (void)start, (void)end;
    rl_attempted_completion_over = 1;
    return completion_matches((char *)typed, next_match);
}

/* One write, since Ctrl-C is to stop the wait and not to start it again. */
static void send_line(int control, const char *line)
{
    AUTO_FREE char *text = format("%s\n", line);
    int result = write(control, text, strlen(text)) < 0 ? -errno : 0;
    if (result == -EINTR)
        fputs("\nstopped waiting; queued work goes on, unless you reset\n", stderr);
    if (control_report(control, result == -EINTR ? 0 : result, stdout) < 0)
        complain();
    /* After a bad line, `.ctl` refuses all others until a close. */
    close(dup(control));
}

static void converse(int control, const char *history)
{
    for (;;) {
        interrupted = 0;
        AUTO_FREE char *typed = readline("gpufs> ");
        if (!typed)
            fputc('\n', stderr);
        if (!typed && !interrupted)
            return;
        const char *line = typed ? trim(typed) : "", *rest = after_prefix(line, "help");
        if (!*line)
            continue;
        add_history(line);
        write_history(history);
        if (strcmp(line, "quit") == 0 || strcmp(line, "exit") == 0)
            return;
        if (rest && (!*rest || isblank(*rest)))
            print_help(rest + strspn(rest, " \t"));
        else
            send_line(control, line);
    }
}

int prompt_run(const char *directory)
{
    AUTO_CLOSE int control = control_open(directory);
    TRY(control);
    if (chdir(directory) < 0)
        return fail_errno("%s", directory);
    manual = text_at(".ctl");

    /* With this flag, the server could take the descriptor for a shell's, whose refusal lasts. */
    fcntl(control, F_SETFD, 0);
    sigaction(SIGINT, &(struct sigaction){.sa_handler = on_interrupt}, NULL);
    rl_readline_name = "gpufs";
    rl_outstream = stderr;
    rl_basic_word_break_characters = WORD_BREAKS;
    rl_attempted_completion_function = complete;
    AUTO_FREE char *history = getenv("HOME") ? format("%s/.gpufs_history", getenv("HOME")) : copy_text("");
    using_history();
    stifle_history(HISTORY_LINES);
    read_history(history);
    converse(control, history);
    return 0;
}
