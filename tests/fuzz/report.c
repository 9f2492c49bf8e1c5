/* What a worker that runs a hostile kernel may say to the server. The input is the script of stand_in.h,
 * which is played for a job of each kind whose answer the server uses. */
#include "tests/fuzz/server.h"

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc;
    start_server(*argv);
    return 0;
}

static void discard(void *context, const void *bytes, size_t size)
{
    (void)context, (void)bytes, (void)size;
}

static void read_stats(void)
{
    struct node *views, *view;
    struct handle *handle;
    assert(tree_lookup(directory, ".as", &caller, &views) == 0);
    assert(views->kind->lookup(views, "b.stats", &caller, &view) == 0);
    if (ACCEPTED(file_open(view, O_RDONLY, user_of(&caller), caller.pid, &handle))) {
        (void)ACCEPTED(file_read(handle, 0, KIB, (struct sink){.deliver = discard}));
        file_release(handle);
    }
    node_unref(view);
    node_unref(views);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const jobs[] = {"map a = b\nnote n\nsync\n", "record e\nrecord f\nelapsed e f\n",
                                       "points a p where a\n", "png b p range=auto\n"};
    if (size == 0)
        return 0;
    size_t job = data[0] % (COUNT(jobs) + 1);
    begin_input();
    assert(pwrite(SCRIPT_FD, data + 1, size - 1, 0) == (ssize_t)size - 1);
    if (job < COUNT(jobs))
        (void)ACCEPTED(send_commands(jobs[job], strlen(jobs[job])));
    else
        read_stats();
    assert(ftruncate(SCRIPT_FD, 0) == 0);
    end_input();
    return 0;
}
