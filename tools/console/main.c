/* The program that `gpufs show` becomes, and `gpufs ctl` on a terminal. */
#include "tools/console/console.h"

#include <locale.h>
#include <sys/prctl.h>

/* The command has checked the words, which are `gpufs show WORD...` or `gpufs ctl DIR`. */
int main(int count, char **words)
{
    assert(count >= 3);
    setlocale(LC_CTYPE, "C.UTF-8");
    prctl(PR_SET_NAME, "gpufs");
    int result = strcmp(words[1], "show") == 0 ? show_run(words + 2) : prompt_run(words[2]);
    return exit_status(result);
}
