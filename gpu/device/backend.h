/* The table of operations behind every device. A back end moves and maps memory and runs kernels; shapes,
 * staging, ordering and limits are built above it. Nothing here is called with the server's lock held. */
#pragma once

#include "gpu/base/digest.h"
#include "gpu/base/text.h"
#include "gpu/shape/transform.h"
#include "gpu/shape/type.h"

/* Memory is allocated, mapped and shared in multiples of this. */
#define GRANULE (2 * MIB)

struct device_facts {
    char name[128];
    char pci[20];
    unsigned char uuid[16];
    uint64_t memory;
    bool in_ram;      /* its memory is the host's RAM, as for `cpu` and a GPU on the processor's chip */
    int major, minor; /* the compute capability */
    int processors;
    int max_threads, max_shared, max_block[3], max_grid[3];
    int max_array[3][3]; /* by number of axes */
};

/* Rows of `width` bytes. A slice stride is a multiple of its pitch. */
struct copy {
    uint64_t width, height, depth;
    uint64_t to, to_pitch, to_slice;
    uint64_t from, from_pitch, from_slice;
};

/* Some of a device's memory, at a multiple of 16. Its digest may take in the bytes up to the next. */
struct portion {
    uint64_t address, size;
    struct digest digest; /* all zero while it is not known */
};

struct launch {
    uint32_t grid[3], block[3], shared;
};

/* Row-major C = A B, `batch` times. Strides are in elements. */
struct product {
    uint32_t scalar;
    uint64_t rows, columns, inner, batch;
    uint64_t pitch[3], slice[3];
};

struct array_format {
    struct type type;
    uint16_t axes;
    uint32_t size[3];
};

/* One of the first three. A texture may add NORMALIZED, and an address mode, which is otherwise to clamp. */
enum array_object {
    TEXTURE,
    LINEAR_TEXTURE,
    SURFACE,
    NORMALIZED = 4,
    WRAPPED = 8,
    MIRRORED = 16,
    BORDERED = 32,
    ARRAY_OBJECTS = BORDERED + WRAPPED,
};

/* The operations that run kernels. Only a worker process calls them, from one thread. Work on a queue runs
 * in order, and after the call has returned. */
struct engine {
    /* `wake` is an eventfd, to which the engine may write when an event is reached. Whenever the device is
     * too full for a call, `ask_for_room` says whether to try that again; it may unmap memory meanwhile. */
    int (*start)(int index, int wake, bool (*ask_for_room)(unsigned attempt));
    /* `entry` is the kernel's symbol, and after blanks those of the variables that were asked for. */
    int (*load)(const struct blob *image, const char *entry, void **kernel);
    void (*unload)(void *kernel);
    uint64_t (*variable)(void *kernel, size_t index);

    int (*queue_create)(void **queue);
    int (*launch)(void *queue, void *kernel, const struct launch *, void **values, const size_t *sizes,
                  size_t count);
    /* With all its blocks running at once. NULL where they cannot. */
    int (*launch_cooperative)(void *queue, void *kernel, const struct launch *, void **values);
    int (*copy)(void *queue, const struct copy *);
    /* Readies memory that is about to be filled. NULL where all memory is ready. */
    int (*prepare)(void *queue, uint64_t address, uint64_t size);
    /* On the host, only of f32 and f64. */
    int (*multiply)(void *queue, const struct product *, const uint64_t matrices[3]);
    /* A plan serves one queue, and adds the memory that it works in to `bytes`. */
    int (*plan_create)(void *queue, const struct transform *, void **plan, uint64_t *bytes);
    void (*plan_destroy)(void *plan);
    int (*transform)(void *queue, void *plan, uint64_t from, uint64_t to);

    int (*event_record)(void *queue, bool timed, void **event);
    /* 1 if reached, 0 if not yet, or the failure of any work on the device. With `prints`, what the work
     * printed has gone to standard output by then. */
    int (*event_poll)(void *event, bool prints);
    /* When a timed event was reached, on the scale of clock_now(). */
    int (*event_time)(void *event, uint64_t *time);
    void (*event_free)(void *event);

    int (*array_create)(const struct array_format *, void **array);
    void (*array_destroy)(void *array);
    int (*array_copy)(void *queue, void *array, uint64_t dense, bool into_array);
    int (*array_object)(void *array, enum array_object, uint64_t *object);

    /* NULL where there are no graphs. Work queued between node_begin and node_end becomes a node, which
     * follows the earlier nodes whose bits are set in `after`. */
    int (*graph_create)(void **graph);
    int (*node_begin)(void *queue, bool multiplies);
    int (*node_end)(void *queue, void *graph, const uint64_t *after);
    int (*graph_launch)(void *queue, void *graph);
    void (*graph_destroy)(void *graph);
};

#define MACROS_FILE "gpufs_macros"

/* A source and the headers that it includes. The first file is the source, and MACROS_FILE goes before it. */
struct sources {
    const char **names, **texts;
    size_t count;
    char **options;
    size_t option_count;
    char **variables; /* that launches are to fill */
    size_t variable_count;
    bool debug; /* asks for an ELF image that describes the probe's types, and is not to be run */
};

static inline void sources_add(struct sources *sources, const char *name, const char *text)
{
    size_t count = sources->count;
    *APPEND(sources->names, count) = name;
    *APPEND(sources->texts, sources->count) = text;
}

struct compiled {
    struct blob image;
    char *entry;     /* the kernel's symbol */
    char *variables; /* their symbols, each after a blank; or NULL */
    char *symbols;   /* one a line: the signature probe's, or with no kernel named, every kernel's */
    char *assembly;  /* of a user's kernel, for traits_of(); or NULL */
};

/* The target of a device for tests, which runs a GPU's built-in kernels on the cpu's engine. */
#define EMULATED_TARGET 1

/* The operations that compile. Only a compiler process calls them. */
struct toolchain {
    /* Names the compiler and its version, for the cache. */
    int (*identify)(FILE *out);
    /* `target` is the compute capability as two digits. The compiler's words go to `log`, and explain an
     * EINVAL. ENOTSUP is for an option that it does not take. */
    int (*compile)(int target, const struct sources *, const char *kernel, struct compiled *, FILE *log);
    /* Lists a ready-made module: a line for each kernel, with its symbol and its parameters' sizes. Gives
     * the size of each variable that is asked for. */
    int (*inspect)(int index, const struct blob *module, const struct sources *, size_t *sizes, FILE *out);
};

struct backend {
    bool host; /* its memory is the host's own, and zero when new */

    int (*open)(int index, struct device_facts *);
    uint64_t (*free_bytes)(int index);

    /* Only the GPUs' back end has these four. The first returns how many devices there are, or fails with
     * what to do about it. */
    int (*count)(void);
    /* Gives a GPU's index in this process, which depends on what others there were at its start. */
    int (*find)(const unsigned char uuid[16]);
    /* For `gpufs doctor`. They open no device, and fail with what to mend. */
    int (*check_devices)(void);
    int (*check_compiler)(void);

    /* A chunk is physical memory with a descriptor behind it. */
    int (*chunk_create)(int index, uint64_t size, uint64_t *chunk);
    void (*chunk_destroy)(int index, uint64_t chunk);
    int (*chunk_export)(int index, uint64_t chunk); /* returns a new descriptor */
    int (*chunk_import)(int index, int fd, uint64_t *chunk);

    int (*range_reserve)(int index, uint64_t size, uint64_t *address);
    void (*range_free)(int index, uint64_t address, uint64_t size);
    int (*map)(int index, uint64_t address, uint64_t size, uint64_t chunk);
    void (*unmap)(int index, uint64_t address, uint64_t size);

    /* Page-locks host memory, and gives the address at which kernels reach it. */
    int (*pin)(int index, void *memory, uint64_t size, uint64_t *address);
    void (*unpin)(int index, void *memory);

    /* Copies on a lane run in order, and may finish after the call returns. */
    int (*lane_create)(int index, void **lane);
    int (*copy)(int index, void *lane, const struct copy *);
    /* Repeats a word. The ends are multiples of 4, or of 2 or 1 if the word itself repeats so soon. */
    int (*clear)(int index, void *lane, uint64_t address, uint64_t size, uint32_t word);
    int (*lane_wait)(int index, void *lane);
    /* Fills in the digests by way of an idle lane, and waits. They mean something only in this process. */
    int (*digest)(int index, void *lane, struct portion *portions, size_t count);

    const struct engine *engine;
    const struct toolchain *toolchain;
};

extern const struct backend cpu_backend;

/* The back end of the numbered devices; NULL in a build with no CUDA Toolkit. */
extern const struct backend *const gpu_backend;
