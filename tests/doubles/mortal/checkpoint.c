/* Replaces gpu/records/checkpoint.c in gpufs-mortal, which checks the records at its commits, and dies on
 * request.
 *
 * $GPUFS_FATE names a file of two 64-bit numbers, which a test may change at any time. The first counts down
 * at each checkpoint, and the server kills itself as it reaches 0, or if it is below. While the second is
 * above 0, it counts down instead of a request's commit of a name "poison", which then crashes. */
#include "fs/tree/directory.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

/* Each audit looks at every object, so with many there are fewer. */
#define AUDITED_IN_A_COMMIT 200

static struct fate {
    int64_t checkpoints, crashes;
} * fate;

__attribute__((constructor)) static void map_fate(void)
{
    static struct fate none;
    const char *path = getenv("GPUFS_FATE");
    int fd = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    fate = fd < 0 ? &none : mmap(NULL, sizeof *fate, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (fd >= 0)
        close(fd);
}

static bool is_poisoned(void)
{
    const struct node *top = tree_root ? directory_find(tree_root, "cpu") : NULL;
    return top && directory_find(top, "poison");
}

void records_checkpoint(bool committed)
{
    static size_t unaudited;
    if (fate->checkpoints < 0 || (fate->checkpoints > 0 && --fate->checkpoints == 0))
        raise(SIGKILL);
    if (!committed && fate->crashes > 0 && is_poisoned()) {
        fate->crashes--;
        abort();
    }
    if (committed && unaudited-- == 0)
        unaudited = records_audit() / AUDITED_IN_A_COMMIT;
}
