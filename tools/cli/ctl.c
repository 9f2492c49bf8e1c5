/* `gpufs ctl`: sends its words as a command, or else standard input. */
#include "tools/cli/cli.h"
#include "tools/cli/control.h"

/* A line at a time, so that replies come as they are made, and are not taken for part of a later error. */
static int send_input(int control)
{
    char piece[4096];
    size_t size = 0;
    for (int letter; (letter = getchar()) != EOF;) {
        piece[size++] = (char)letter;
        if (letter != '\n' && size < sizeof piece - 1)
            continue;
        TRY(control_report(control, write_all(control, piece, size), stdout));
        size = 0;
    }
    if (ferror(stdin))
        return fail_errno("standard input");
    piece[size++] = '\n';
    return control_report(control, write_all(control, piece, size), stdout);
}

int cli_ctl(int count, char **words)
{
    if (count < 2)
        return EXIT_USAGE;
    if (count == 2 && isatty(STDIN_FILENO) && isatty(STDERR_FILENO))
        return become_prompt(words[1]);
    AUTO_CLOSE int control = control_open(words[1]);
    TRY(control);
    if (count == 2)
        return send_input(control);
    AUTO_FREE char *line = join_words(words + 2, " ", "\n");
    return control_send(control, line, stdout);
}
