/* `gpufs wait`. */
#include "tools/client/wait.h"
#include "tools/cli/cli.h"

#include <getopt.h>

enum { EXIT_TIMEOUT = 124 }; /* as timeout(1) has it */

static int parse_timeout(const char *text, uint64_t *deadline)
{
    char *end;
    double seconds = strtod(text, &end);
    if (end == text || *end || !(seconds >= 0))
        return fail(EINVAL, "bad timeout \"%s\": expected a number of seconds, such as 0.5", text);
    *deadline = wait_deadline(seconds);
    return 0;
}

int cli_wait(int count, char **words)
{
    static const struct option options[] = {
        {"after", required_argument, NULL, 'a'}, {"timeout", required_argument, NULL, 't'}, {0}};
    uint64_t version = GPUFS_NO_VERSION, deadline = GPUFS_FOR_EVER;
    bool has_version = false;
    for (int letter; (letter = getopt_long(count, words, "", options, NULL)) != -1;) {
        if (letter == '?')
            return EXIT_USAGE;
        if (letter == 't') {
            TRY(parse_timeout(optarg, &deadline));
        } else {
            TRY(parse_count("version", optarg, &version));
            has_version = true;
        }
    }
    if (count - optind != 1)
        return EXIT_USAGE;
    const char *path = words[optind];
    int result = has_version ? 0 : wait_present_version(path, &version);
    /* Ctrl-Z interrupts it too. */
    if (result == 0)
        do
            result = wait_for_change(path, GPUFS_WAIT_VERSION, deadline, &version);
        while (result == -EINTR);
    if (result == 0) {
        printf("%" PRIu64 "\n", version);
        return 0;
    }
    error_set("%s: %s", path, error_text());
    complain();
    return result == -ETIMEDOUT ? EXIT_TIMEOUT : EXIT_FAILURE;
}
