/* How gpufs's own programs talk to the server: ioctls on files in the mount, and a socket for what a file
 * cannot carry, which is descriptors. Every conversation starts with a pass, at which the two sides compare
 * GPUFS_PROTOCOL. So that they can, the pass keeps its size, and `protocol`, `error` and `text` their places.
 * A process may stay attached through an upgrade, so GPUFS_DETACH keeps its request too. */
#pragma once

#include "common/program.h"

#include <stdint.h>
#include <sys/ioctl.h>

/* Goes up with any change that the other side would misread. */
#define GPUFS_PROTOCOL 1

/* On any directory or file of a mount. */
struct gpufs_server {
    int32_t pid; /* in the server's own namespace */
    char release[28];
};
#define GPUFS_IOC_SERVER _IOR(0xC7, 1, struct gpufs_server)

/* On `.ctl`: the log lines that answer this descriptor's commands, and were not fetched yet. Ask until
 * `size` is 0. */
struct gpufs_replies {
    uint32_t size;
    char text[16000];
};
#define GPUFS_IOC_REPLIES _IOR(0xC7, 2, struct gpufs_replies)

/* A ticket is proof, on the socket, of a file that is open. It is good once, and only while the descriptor
 * stays open and the server lives. Any other is refused with ECONNRESET. */
struct gpufs_ticket {
    char socket[44];   /* an abstract SOCK_SEQPACKET address, without its leading NUL */
    uint32_t protocol; /* the client's on the way in, and the server's on the way out */
    uint8_t token[16];
};

/* A digest of where a loaded directory came from, which its loader makes up. All zero for none. */
struct gpufs_origin {
    uint8_t bytes[16];
};

enum gpufs_want {
    GPUFS_WANT_READONLY = 1, /* the client will map without write access */
    GPUFS_WANT_COPY = 2,
    GPUFS_WANT_BUFFER = 4,     /* to attach the file */
    GPUFS_WANT_LISTING = 8,    /* on `.ctl`: to attach what is in its directory */
    GPUFS_WANT_RECURSIVE = 16, /* and in the subdirectories */
    GPUFS_WANT_ORIGIN = 32,    /* only if it is just as it was loaded from `origin` */
    GPUFS_WANT_SAVE = 64, /* alone, on `.ctl`, which may then be open for reading: to save its directory */
    GPUFS_WANT_NESTED = 1024, /* for a listing: the subdirectories that were published with it */
};

/* For a buffer or a listing: waits for queued work, holds the memory, and gives a ticket to take it.
 * Otherwise on `.ctl`: gives a ticket to put or load in that directory. */
struct gpufs_pass {
    uint32_t wants;
    struct gpufs_origin origin;

    int32_t error; /* an errno, explained in `text`. Only EINTR fails the ioctl itself. */
    struct gpufs_ticket ticket;
    char path[108]; /* of the same service, for other network namespaces; may be empty */
    char text[512];
};
#define GPUFS_IOC_PASS _IOWR(0xC7, 4, struct gpufs_pass)

/* One connection serves any number of requests, one at a time. Replies come until one is `last`. Closing it
 * ends its holds, and abandons a put or a load that is under way. A server that refuses a connection sends
 * one reply, with the reason. */
enum gpufs_verb {
    /* The reply carries a file of entries, and is followed by `chunks` of struct gpufs_chunk. */
    GPUFS_ATTACH = 1,
    GPUFS_DETACH = 2,
    GPUFS_PUT = 3, /* carries a regular file, open for reading */

    /* A load makes the directory `name` aside, with these requests in this order. The first waits for the
     * user's other loads of that name. If the directory is then just as it was loaded from `origin`, the
     * reply's `done` is 1 and the load is over. */
    GPUFS_LOAD_BEGIN = 4,
    /* Carries a file of entries. The reply's `done` is 1 if their memory is the host's, and all there. It is
     * zero, unless `at` is 1, which promises to fill every byte. */
    GPUFS_LOAD_LAY_OUT = 5,
    /* Carries a regular file, whose `size` bytes from `from` go to `at` in the buffers taken end to end. */
    GPUFS_LOAD_FILL = 6,
    GPUFS_LOAD_ATTACH = 7, /* the other way to fill them: answered as GPUFS_ATTACH, with the buffers alone */
    GPUFS_LOAD_COMMIT = 8,

    /* A restore is a load whose directory must be missing or, under the name ".", empty. It may be laid out
     * from a saved tree's entries, and then fails at the commit unless the bytes match their checksums. */
    GPUFS_RESTORE_LAY_OUT = 9,
    GPUFS_RESTORE_BEGIN = 10,

    /* Begins a load whose top is a buffer. It takes the place of `name` as under mv, with the old file's
       mode. */
    GPUFS_BUFFER_BEGIN = 14,

    /* Lays a load out as a cache, whose origin is this request's. It replaces nothing but a cache. An entry
     * that is GPUFS_APART becomes a hard link to a buffer of another cache of the user's. Its `text` is that
     * cache's origin in hexadecimal, and then the buffer's path from the load's parent. */
    GPUFS_CACHE_LAY_OUT = 35,

    /* A save lists its directory at the start, and lasts until the connection ends. The reply carries a memfd
     * of frames. */
    GPUFS_SAVE_BEGIN = 11,
    /* Fills the frame `at` with the next bytes of the entry `hold`, which must be read to its end before
     * another. The reply's `done` is how many, and its `hold` how many are left. An error whose `hold` is
     * the entry's is for that buffer alone, and the save goes on with another. */
    GPUFS_SAVE_READ = 12,
    /* The reply carries the entries. A buffer that has been read is as it was then. */
    GPUFS_SAVE_LIST = 13,

    /* For programs: see program.h. Joining shows a ticket for a device's directory. */
    GPUFS_JOIN = 20,
    /* These three are answered with the file's number in `hold`, and its chunks unless the process sleeps.
     * `at` is its address there. To import, `origin` is the run that it belongs to. */
    GPUFS_ALLOCATE = 21,
    GPUFS_IMPORT = 22,
    GPUFS_MAP = 23,
    GPUFS_FREE = 24, /* a `size` of 1 asks to keep it vacant, and the reply's `done` says if it is */
    /* A `size` of 1 says that the waking `hold` has ended. The reply's `done` is the present one. */
    GPUFS_WAKE = 25,
    GPUFS_MEASURE = 26, /* the reply's `done` is what is available, and `mapped` the total */
    GPUFS_MAKE_ROOM = 27,
    /* Carries a regular file, whose `size` bytes from `wish.other` go to `at` in the allocation. */
    GPUFS_FILL = 30,
};

#define GPUFS_SAVE_FRAMES 4
#define GPUFS_SAVE_FRAME (UINT64_C(2) << 20)

struct gpufs_request {
    uint32_t verb;
    uint8_t token[16];
    uint64_t hold;
    union {
        char name[264]; /* to put: "NAME", or ".as/NAME.EXT" to convert */
        struct gpufs_joining joining;
        struct gpufs_wish wish;
    };
    uint64_t at, from, size;
    struct gpufs_origin origin;
};

enum gpufs_memory { GPUFS_HOST, GPUFS_DEVICE, GPUFS_PINNED };

struct gpufs_form {
    char scalar[8]; /* such as "bf16" */
    uint32_t channels, axes;
    uint64_t size[8], room[8], stride[8]; /* width first; strides in bytes; channels are adjacent */
    uint8_t layout, inferred;
    uint8_t plain, pinned, managed;   /* each true or false. All of a load is managed if any of it is */
    uint8_t big_endian, column_major; /* of a decoder's elements */
};

struct gpufs_reply {
    int32_t error; /* an errno, explained in `text` */
    uint32_t last;
    uint64_t done; /* bytes put so far. In answer to an attach, a number that names the memory. */

    uint64_t hold;
    uint32_t memory;  /* for GPUFS_DEVICE the descriptors are CUDA's POSIX handles, and otherwise memfds */
    uint8_t uuid[16]; /* of the GPU, unless GPUFS_HOST */
    uint64_t chunks, mapped; /* the chunks lie end to end in `mapped` bytes */
    char text[512];
};

/* Carries the chunk's descriptor. Buffers of no bytes have no chunks. */
struct gpufs_chunk {
    uint64_t size;
};

enum gpufs_entry_kind {
    GPUFS_BUFFER,
    GPUFS_LINK, /* another name for an earlier buffer */
    GPUFS_DIRECTORY,
    GPUFS_APART,   /* in a listing: something to look at, and attach, by its path */
    GPUFS_SYMLINK, /* this and the next cannot be loaded, but in a saved tree */
    GPUFS_SPECIAL,
};

struct gpufs_time {
    int64_t seconds;
    uint64_t nanoseconds;
};

/* What a published buffer was made from, such as "torch:0", or "". The server only keeps it. */
struct gpufs_library {
    char name[16];
};

/* What the server tells of each node besides. A load takes only the library and the mode, before the umask,
 * unless the tree is a saved one. */
struct gpufs_kept {
    uint32_t mode, uid, gid, special;
    uint8_t imported, loaded; /* each true or false */
    uint8_t failed;           /* in a saved tree: its bytes, or what was in it, could not be saved */
    struct gpufs_time accessed, modified;
    struct gpufs_origin origin;
    uint64_t checksum;
    struct gpufs_library library;
};

/* Entries make a tree, and are counted from 0, which is its top: a directory or a lone buffer, with no name.
 * Each is followed by three texts. `original` is the tensor's name, where that may not be the file's, and may
 * hold any bytes. `name` is the file's, which for a load the server spells. `text` is a directory's metadata
 * as JSON, a symlink's target, or the names of a buffer's columns. */
struct gpufs_entry {
    uint32_t kind;
    uint32_t parent, link; /* earlier entries */
    uint32_t has_original, original_size, name_size, text_size;
    uint32_t stated_axes;
    uint64_t stated[8]; /* the shape in the tensor's source, if it had to be flattened */
    uint64_t offset;    /* of an attached buffer, in the chunks; of a saved one, among the tensors */
    struct gpufs_form form;
    struct gpufs_kept kept;
};
