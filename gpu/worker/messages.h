/* What the server and its workers say to each other. A worker runs users' code, so the server checks all
 * that it hears; a worker trusts the server. */
#pragma once

#include "gpu/device/backend.h"

#define MESSAGE_MAX (60 * KIB)
#define RESULT_MAX (48 * KIB)
#define WORKSPACE_BYTES (2 * GRANULE)
#define ARGS_MAX 512
#define STRUCT_MAX (32 * KIB)
#define VARIABLES_MAX 16
#define STEPS_MAX 1024
#define QUEUES_MAX 128
#define GROUPS_MAX 4096
#define IMAGE_MAX (128 * MIB)
#define WORKER_SOCKET 3

enum message_type {
    /* To a worker. */
    SAY_HELLO = 1,
    SAY_COMPILE, /* with a memfd of the source */
    SAY_MAP,     /* with a chunk's descriptor */
    SAY_UNMAP,
    SAY_LOAD, /* with a memfd: the entry's name, a NUL, and the image */
    SAY_UNLOAD,
    SAY_STEP,
    /* From a worker, as a struct report. */
    SAY_READY,
    /* A clerk's, with a memfd. A compiler's holds entry, signature, words and traits, each ending in a NUL;
       then the image. */
    SAY_ANSWERED,
    SAY_PRINTED,
    SAY_DONE,
    SAY_FAILED, /* the worker's last words */
    /* A runner that finds its GPU full sends the first, and stands still until it has one of the others. */
    SAY_CROWDED,
    SAY_TRY_AGAIN,
    SAY_NO_ROOM,
};

struct hello {
    uint32_t type;
    bool on_gpu, confined;
    int index, target;
    unsigned char uuid[16];
    uid_t uid;
    gid_t gid;
    uint32_t group_count;
    gid_t groups[GROUPS_MAX];
};

/* A source travels as pairs of a name and a text, each ending in a NUL. SOURCE_FOR_DIGEST is text too,
 * which is not compiled: the answer is the digest of its headers on the host. */
enum source_kind { SOURCE_TEXT, SOURCE_MODULE, SOURCE_FOR_DIGEST };

struct compile_request {
    uint32_t type, kind;
    char kernel[512]; /* empty to list the kernels. Each variable to be filled follows, after a semicolon. */
};

/* For SAY_MAP, SAY_UNMAP, SAY_LOAD and SAY_UNLOAD. */
struct resource {
    uint32_t type;
    bool pinned;
    uint64_t id, total, size;
};

enum arg_kind {
    ARG_VALUE,
    ARG_POINTER,
    ARG_ARRAY,
    ARG_RESULT, /* memory whose bytes come back with SAY_DONE */
    ARG_LIST,   /* a pointer to memory that gets the addresses of the ARG_ITEMs after it */
    ARG_ITEM,
    ARG_WORKSPACE, /* the queue's own memory on the device, in which a step leaves things for the next */
};

struct arg {
    uint8_t kind;
    bool is_struct;  /* of an ARG_VALUE: it is made of the members after it, and is otherwise zero */
    uint16_t member; /* one more than its offset in the struct before it, or 0 */
    uint32_t size;
    uint64_t region, offset;
    union {
        unsigned char value[32];
        uint64_t filled; /* of an ARG_POINTER: how many bytes from there the step writes over, or 0 */
        struct {
            struct array_format format;
            uint32_t object, written;
            uint64_t generation, next_generation; /* of its bytes, before and after the job; 0 if unknown */
        } array;
    };
};

enum step_kind { STEP_KERNEL, STEP_COPY, STEP_VARIABLE, STEP_PRODUCT, STEP_TRANSFORM, STEP_NOTHING };

struct job_header {
    uint64_t id, repeat;
    uint32_t queue, steps;
    bool graph, timed, prints;
};

/* A job is sent as its steps, in order. */
struct step {
    uint32_t type, kind;
    struct job_header job;
    uint64_t program;
    struct launch launch;
    bool cooperative;
    /* Its addresses are offsets from the first two arguments, or from the first and `variable`. */
    struct copy copy;
    uint32_t variable; /* of `program`, by its place */
    struct product product;
    struct transform transform;
    uint64_t after[STEPS_MAX / 64];
    uint32_t arg_count;
    struct arg args[];
};

static inline size_t step_size(const struct step *step)
{
    return sizeof *step + step->arg_count * sizeof(struct arg);
}

struct report {
    uint32_t type;
    int32_t error;
    uint64_t job;
    union {
        uint64_t time;
        uint64_t wanted; /* of SAY_CROWDED: the bytes to evict */
    };
    char bytes[];
};
