/* Text written to `.ctl`. The commands are carried out, all but the kernels themselves. */
#include "tests/fuzz/server.h"

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc;
    start_server(*argv);
    return 0;
}

/* A form feed closes the file and opens it again, so that lines go on after one that failed. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    begin_input();
    for (size_t at = 0, length; at < size; at += length + 1) {
        const uint8_t *end = memchr(data + at, '\f', size - at);
        length = end ? (size_t)(end - data) - at : size - at;
        (void)ACCEPTED(send_commands((const char *)data + at, length));
    }
    end_input();
    return 0;
}
