/* A FUSE server that stores nothing, which shows what FUSE itself allows. It has gpufs's terms with the
 * kernel. Every name PATH.N is a huge file, a write is dropped, and a read gets one block that stays in the
 * cache. With KEPT_BYTES it does keep that much of each file, in host memory, which shows what the least
 * storing costs. It serves until it is unmounted. */
#include "tools/bench/common.h"

#define FUSE_USE_VERSION 35
#include <fuse_lowlevel.h>
#include <poll.h>

#define USAGE "usage: bench-empty MOUNTPOINT THREADS POLL_MICROSECONDS KEPT_BYTES"
#define REQUEST_MAX MIB
#define FOR_EVER 1e9

static struct fuse_session *session;
static uint64_t patience, kept_bytes;
static char *kept[THREADS_MAX];
static _Thread_local char *block;

static struct stat status_of(fuse_ino_t id)
{
    return (struct stat){.st_ino = id,
                         .st_mode = id == FUSE_ROOT_ID ? S_IFDIR | S_IRWXU : S_IFREG | S_IRUSR | S_IWUSR,
                         .st_nlink = 1,
                         .st_uid = getuid(),
                         .st_size = INT64_C(1) << 40};
}

static void on_init(void *unused, struct fuse_conn_info *terms)
{
    (void)unused;
    terms->want &= ~(unsigned)FUSE_CAP_AUTO_INVAL_DATA;
    terms->max_write = REQUEST_MAX;
    terms->max_background = terms->congestion_threshold = 8192;
}

static void on_lookup(fuse_req_t request, fuse_ino_t parent, const char *name)
{
    fuse_ino_t id = parent + 1 + strtoul((strrchr(name, '.') ?: ".") + 1, NULL, 10);
    fuse_reply_entry(request,
                     &(struct fuse_entry_param){.ino = id, .attr = status_of(id), .attr_timeout = FOR_EVER});
}

static void on_getattr(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *file)
{
    (void)file;
    struct stat status = status_of(id);
    fuse_reply_attr(request, &status, FOR_EVER);
}

static char **memory_of(fuse_ino_t id)
{
    return &kept[id % COUNT(kept)];
}

static bool is_kept(off_t offset, size_t size)
{
    return (uint64_t)offset + size <= kept_bytes;
}

static void on_open(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *file)
{
    if (kept_bytes > 0 && !*memory_of(id))
        *memory_of(id) = memset(must(huge_pages(kept_bytes)), 1, kept_bytes);
    file->direct_io = !(file->flags & O_DIRECT);
    fuse_reply_open(request, file);
}

static void on_read(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset, struct fuse_file_info *file)
{
    (void)file;
    fuse_reply_buf(request, is_kept(offset, size) ? *memory_of(id) + offset : block, size);
}

static void on_write(fuse_req_t request, fuse_ino_t id, const char *bytes, size_t size, off_t offset,
                     struct fuse_file_info *file)
{
    (void)file;
    fuse_reply_write(request, size);
    if (is_kept(offset, size))
        memcpy(*memory_of(id) + offset, bytes, size);
}

static void serve(uint64_t thread)
{
    int device = fuse_session_fd(session);
    char *request = must(huge_pages(2 * HUGE_PAGE));
    block = request + HUGE_PAGE;
    random_fill(block, thread, 0, REQUEST_MAX);
    for (uint64_t last = 0;;) {
        ssize_t size = read(device, request, HUGE_PAGE);
        if (size > 0) {
            fuse_session_process_buf(session, &(struct fuse_buf){.size = (size_t)size, .mem = request});
            last = clock_now();
        } else if (errno != EAGAIN && errno != EINTR && errno != ENOENT) {
            break;
        } else if (clock_now() - last < patience) {
            poll_pause();
        } else {
            poll(&(struct pollfd){device, POLLIN, 0}, 1, -1);
        }
    }
    free(request);
}

int main(int argc, char **argv)
{
    static const struct fuse_lowlevel_ops operations = {.init = on_init,
                                                        .lookup = on_lookup,
                                                        .getattr = on_getattr,
                                                        .open = on_open,
                                                        .read = on_read,
                                                        .write = on_write};
    if (argc != 5)
        errx(2, USAGE);
    uint64_t threads = number_of(argv[2]);
    patience = number_of(argv[3]) * MICROSECOND;
    kept_bytes = number_of(argv[4]);
    struct fuse_args arguments = FUSE_ARGS_INIT(1, argv);
    session = fuse_session_new(&arguments, &operations, sizeof operations, NULL);
    if (!session || fuse_session_mount(session, argv[1]) < 0)
        return 1;
    if (patience > 0 && fcntl(fuse_session_fd(session), F_SETFL, O_NONBLOCK) < 0)
        err(1, "cannot poll the FUSE device");
    spread(threads, (unsigned)threads, serve);
    fuse_session_destroy(session);
    fuse_opt_free_args(&arguments);
    return 0;
}
