/* Choosing the call that fails. The test, the server and its workers share the file that GPUFS_FAULTS names.
 */
#include "tests/doubles/faulty/faults.h"

#include <err.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

static struct plan {
    _Atomic int64_t countdown; /* the call that takes it from 1 to 0 fails */
    char only[32];             /* if not empty, calls of other names do not count */
    char failed[56];           /* the name of the call that failed */
} * plan;

__attribute__((constructor)) static void open_plan(void)
{
    const char *path = getenv("GPUFS_FAULTS");
    if (!path)
        return;
    int fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd < 0 || (plan = mmap(NULL, sizeof *plan, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)) == MAP_FAILED)
        err(1, "cannot map %s", path);
    close(fd);
}

int fault_at(const char *call, int code)
{
    if (!plan || (*plan->only && strcmp(plan->only, call) != 0) || plan->countdown-- != 1)
        return 0;
    snprintf(plan->failed, sizeof plan->failed, "%s", call);
    return fail(code, "injected failure of %s", call);
}
