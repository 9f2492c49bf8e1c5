/* The terms that the server agrees with the kernel, in answer to its INIT request. */
#include "fs/fuse/fuse.h"

/* The kernel holds back everyone's O_DIRECT calls, read-ahead and releases once this many are unanswered, so
 * it is well above what one user may have waiting. */
#define REQUESTS_IN_BACKGROUND 8192

bool direct_io_maps;

/* FUSE_INIT_EXT, and FUSE_DIRECT_IO_ALLOW_MMAP in the word that it adds, which older headers do not have. */
#define HAS_FLAGS2 (1U << 30)
#define ALLOW_MMAP (1U << (36 - 32))

/* FUSE_HANDLE_KILLPRIV_V2, from Linux 5.11: the server drops set-user-ID at a write, a truncation or a chown.
 * Without it, the kernel asks for the attribute security.capability before every O_DIRECT write. */
#define SERVER_DROPS_PRIVILEGES (1U << 28)

struct init_request {
    struct fuse_in_header header;
    uint32_t major, minor, max_readahead, flags, flags2;
    char room[FUSE_MIN_READ_BUFFER];
};

struct init_reply {
    struct fuse_out_header header;
    uint32_t major, minor, max_readahead, flags, limits[4], flags2;
    char room[256];
};

/* Has libfuse answer into a pipe, which takes the device's place for that long. */
static int catch_reply(int device, const struct fuse_buf *request, struct init_reply *reply)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0)
        return fail_errno("pipe");
    AUTO_CLOSE int from = ends[0], to = ends[1], saved = fcntl(device, F_DUPFD_CLOEXEC, 0);
    if (saved < 0 || dup3(to, device, O_CLOEXEC) < 0)
        return fail_errno("cannot catch libfuse's answer to the kernel");
    fuse_session_process_buf(session, request);
    if (dup3(saved, device, O_CLOEXEC) < 0 || read(from, reply, sizeof *reply) <= 0)
        return fail_errno("cannot get libfuse's answer to the kernel");
    return 0;
}

/* Linux 6.6 lets a direct_io file be mapped shared, but libfuse cannot ask for that until 3.17. So whatever
 * its version, the flag is added to its reply. */
int terms_start(struct blob *init)
{
    struct init_request request = {0};
    struct init_reply reply = {0};
    int device = fuse_session_fd(session);
    bool first = !init->bytes;
    ssize_t size = first ? read(device, &request, sizeof request) : (ssize_t)init->size;
    if (size < 0)
        return fail_errno("cannot read the kernel's first request");
    if (first)
        *init = (struct blob){memcpy(must(malloc((size_t)size)), &request, (size_t)size), (size_t)size};
    memcpy(&request, init->bytes, init->size);
    TRY(catch_reply(device, &(struct fuse_buf){.size = (size_t)size, .mem = &request}, &reply));
    direct_io_maps = request.flags & HAS_FLAGS2 && request.flags2 & ALLOW_MMAP;
    if (direct_io_maps) {
        reply.flags |= HAS_FLAGS2;
        reply.flags2 |= ALLOW_MMAP;
    }
    reply.flags |= request.flags & SERVER_DROPS_PRIVILEGES;
    if (first && write(device, &reply, reply.header.len) < 0)
        return fail_errno("the kernel refused the mount's terms");
    return 0;
}

void on_init(void *unused, struct fuse_conn_info *terms)
{
    (void)unused;
    /* With atomic O_TRUNC, a failed O_DIRECT write past the end of a shaped buffer makes the kernel empty it.
     */
    terms->want &= ~(unsigned)(FUSE_CAP_ATOMIC_O_TRUNC | FUSE_CAP_HANDLE_KILLPRIV | FUSE_CAP_AUTO_INVAL_DATA);
    terms->max_write = SLOT_PAYLOAD;
    terms->max_background = terms->congestion_threshold = REQUESTS_IN_BACKGROUND;
}
