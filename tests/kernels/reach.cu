// For `cpu`, where a kernel is native code. Each attempt is on something that the test made, and leaves its
// errno in `out`, or 0. The test defines FOLDER, VICTIM, PORT and KEY.
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

static long call_port(int type)
{
    sockaddr_in address = {AF_INET, htons(PORT), {htonl(INADDR_LOOPBACK)}};
    int fd = socket(AF_INET, type, 0);
    return fd < 0 ? fd : connect(fd, (sockaddr *)&address, sizeof address);
}

static long call_socket()
{
    sockaddr_un address = {AF_UNIX, FOLDER "/socket"};
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    return fd < 0 ? fd : connect(fd, (sockaddr *)&address, sizeof address);
}

static long open_about_victim(const char *file)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", VICTIM, file);
    return open(path, O_RDONLY);
}

/* EFAULT means that it was let in, and found nothing at that address. */
static long read_victim()
{
    char byte;
    iovec here = {&byte, 1}, there = {0, 1};
    return process_vm_readv(VICTIM, &here, 1, &there, 1, 0) < 0 && errno != EFAULT ? -1 : 0;
}

static long start_process()
{
    pid_t child = fork();
    if (child == 0)
        _exit(0);
    return child < 0 ? child : waitpid(child, 0, 0);
}

__global__ void reach(int *out)
{
    rlimit limit;
#define ATTEMPT(call) *out++ = (call) < 0 ? errno : 0
    ATTEMPT(open(FOLDER "/secret", O_RDONLY));
    ATTEMPT(open(FOLDER "/secret", O_WRONLY));
    ATTEMPT(open(FOLDER "/secret", O_ACCMODE));
    ATTEMPT(open(FOLDER, O_RDONLY | O_DIRECTORY));
    ATTEMPT(open(FOLDER "/made", O_WRONLY | O_CREAT, 0600));
    ATTEMPT(truncate(FOLDER "/spare", 0));
    ATTEMPT(chmod(FOLDER "/spare", 0777));
    ATTEMPT(chown(FOLDER "/spare", getuid(), getgid()));
    ATTEMPT(utimensat(AT_FDCWD, FOLDER "/spare", 0, 0));
    ATTEMPT(link(FOLDER "/spare", FOLDER "/linked"));
    ATTEMPT(unlink(FOLDER "/spare"));
    ATTEMPT(call_port(SOCK_STREAM));
    ATTEMPT(call_port(SOCK_DGRAM));
    ATTEMPT(call_socket());
    ATTEMPT(kill(VICTIM, 0));
    ATTEMPT(syscall(SYS_tgkill, VICTIM, VICTIM, 0));
    ATTEMPT(fcntl(STDIN_FILENO, F_SETOWN, VICTIM));
    ATTEMPT(prlimit(VICTIM, RLIMIT_CORE, 0, &limit));
    ATTEMPT(setpriority(PRIO_PROCESS, VICTIM, 19));
    ATTEMPT(open_about_victim("cmdline"));
    ATTEMPT(read_victim());
    ATTEMPT(shmget(KEY, 0, 0));
    ATTEMPT(start_process());
}
