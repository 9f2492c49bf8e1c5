/* What a server says to its keeper. */
#include "keeper/line.h"

#include "common/wire.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <syslog.h>

#define AMPLE_DESCRIPTORS 4000

static _Atomic pid_t keeper;
static int *inherited;
static size_t inherited_count;

static int list_inherited(void)
{
    DIR *folder = opendir("/proc/self/fd");
    if (!folder)
        return fail_errno("/proc/self/fd");
    for (const struct dirent *entry; (entry = readdir(folder));) {
        int fd = (int)strtol(entry->d_name, NULL, 10);
        if (fd >= KEPT_FIRST && fd != dirfd(folder))
            *APPEND(inherited, inherited_count) = fd;
    }
    return closedir(folder);
}

int keeper_connect(void)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    if (getsockopt(KEEPER_LINE, SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0)
        return fail(EINVAL, "only `gpufs mount` starts a server");
    keeper = peer.pid;
    prctl(PR_SET_NAME, "gpufs");
    for (int fd = KEEPER_LINE; fd <= KEPT_PROGRAM; fd++)
        TRY(keeper_claim(fd));
    /* So that nothing which the keeper is to hold lands on one of its own numbers. */
    for (int fd = KEPT_PROGRAM + 1; fd < KEPT_FIRST; fd++)
        if (dup3(KEPT_PROGRAM, fd, O_CLOEXEC) < 0)
            return fail_errno("the keeper's descriptor %d", fd);
    /* Once there are threads, each doubling of the table of descriptors stalls for tens of milliseconds. */
    close_if_open(fcntl(KEPT_PROGRAM, F_DUPFD_CLOEXEC, AMPLE_DESCRIPTORS));
    return list_inherited();
}

pid_t keeper_pid(void)
{
    return keeper;
}

void keeper_lost(void)
{
    if (atomic_exchange(&keeper, 0))
        syslog(LOG_CRIT,
               "the keeper has gone, so the mount is unguarded: if this server dies, its data is lost");
}

static int say(int what, int number, int fd)
{
    struct keeper_message message = {.what = what, .number = number};
    int result = keeper ? wire_send(KEEPER_LINE, &message, offsetof(struct keeper_message, text), fd, 0) : 0;
    return result == -EPIPE || result == -ECONNRESET ? 0 : result;
}

int keeper_hold_as(int fd, int number)
{
    return say(TO_KEEPER_HOLD, number, fd);
}

int keeper_hold(int fd)
{
    return keeper_hold_as(fd, fd);
}

void keeper_drop(int fd)
{
    say(TO_KEEPER_DROP, fd, -1);
}

/* Only what is claimed is closed on exec. */
int keeper_claim(int fd)
{
    if (fcntl(fd, F_SETFD, FD_CLOEXEC) < 0)
        return fail_errno("the keeper did not pass on descriptor %d", fd);
    return 0;
}

void keeper_drop_unclaimed(void)
{
    for (size_t i = 0; i < inherited_count; i++)
        if (fcntl(inherited[i], F_GETFD) == 0) {
            keeper_drop(inherited[i]);
            close(inherited[i]);
        }
    free(inherited);
}

static int ask(int what, struct keeper_message *answer)
{
    int none;
    TRY(say(what, 0, -1));
    if (!keeper || wire_receive(KEEPER_LINE, answer, sizeof *answer, &none, 0) <= 0)
        return fail(ESRCH, "the keeper has gone: save the data, and mount again");
    return 0;
}

/* After a crash, every release's keeper runs KEPT_PROGRAM by its descriptor, and not by a path. */
bool keeper_has_other_server(void)
{
    char ending[16];
    snprintf(ending, sizeof ending, "/fd/%d", KEPT_PROGRAM);
    const char *path = pointer_to(getauxval(AT_EXECFN)), *found = strstr(path, ending);
    return !found || strcmp(found, ending) != 0;
}

int keeper_ready(void)
{
    struct keeper_message answer;
    TRY(ask(TO_KEEPER_READY, &answer));
    AUTO_CLOSE int program = open("/proc/self/exe", O_PATH | O_CLOEXEC);
    if (program >= 0)
        keeper_hold_as(program, KEPT_PROGRAM);
    return 0;
}

void keeper_give_up(void)
{
    keeper_tell(KEEPER_LINE, TO_KEEPER_FAILED, error_text());
}

int keeper_replace(void)
{
    struct keeper_message answer;
    TRY(ask(TO_KEEPER_REPLACE, &answer));
    return fail(EIO, "the installed program cannot take over, so the old server goes on: %s", answer.text);
}

/* The keeper hangs up once it has closed the rest. */
void keeper_end(void)
{
    ask(TO_KEEPER_END, &(struct keeper_message){0});
}
