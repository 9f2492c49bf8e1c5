/* What every file needs, in the server and in the client library: errors, small allocations, checked sizes
 * and the clock.
 *
 * A function that can fail returns a negative errno, and leaves a sentence for the user in error_text(). */
#pragma once

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/types.h>
#include <unistd.h>

#define GPUFS_VERSION "0.3.0"

#define KIB (UINT64_C(1) << 10)
#define MIB (UINT64_C(1) << 20)
#define GIB (UINT64_C(1) << 30)

#define HUGE_PAGE (2 * MIB)
#define FUSE_MAGIC 0x65735546 /* which headers before Linux 5.17 lack */

#define MICROSECOND UINT64_C(1000)
#define MILLISECOND UINT64_C(1000000)
#define SECOND UINT64_C(1000000000)

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))
#define CONTAINER(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

/* Returns from the calling function if the call fails. */
#define TRY(call)                                                                                            \
    do {                                                                                                     \
        int try_result = (call);                                                                             \
        if (try_result < 0)                                                                                  \
            return try_result;                                                                               \
    } while (0)

#define ERROR_MAX 1024

/* The calling thread's last message. A new message may quote it. */
const char *error_text(void);
void error_set(const char *format, ...) PRINTF(1);
#define fail(code, ...) (error_set(__VA_ARGS__), -(code))

/* Fails with errno, as "WHAT: strerror". */
void error_set_errno(const char *format, ...) PRINTF(1);
#define fail_errno(...) (error_set_errno(__VA_ARGS__), errno > 0 ? -errno : -EIO)

/* Copies a message, and leaves out the middle of one that does not fit: the cause comes last. */
void error_copy(char *to, size_t room, const char *text);

/* Set by a process that can make room. Returns false if trying again is of no use. */
extern bool (*memory_rescue)(void);
void out_of_memory(void);
/* For bookkeeping, whose size users do not choose. The allocation is repeated for as long as memory_rescue()
 * says so, and then the process aborts. The server does not get that far: see gpu/base/reserve.h. */
#define must(allocation)                                                                                     \
    __extension__({                                                                                          \
        void *allocated;                                                                                     \
        while (!(allocated = (allocation)))                                                                  \
            out_of_memory();                                                                                 \
        allocated;                                                                                           \
    })
#define uthash_malloc(size) must(malloc(size))
char *format(const char *format, ...) PRINTF(1) __attribute__((returns_nonnull));
#define NEW(type) ((type *)must(calloc(1, sizeof(type))))
char *copy_text(const char *text) __attribute__((returns_nonnull));

/* A variable that is declared with one of these is released wherever its scope ends, so that TRY can return
 * early. Give it a value where it is declared. AUTO's function takes the variable's address. clang-tidy 14
 * sees a leak in what comes straight from malloc() or strdup(), but not in what a function here gives. */
#define AUTO(release) __attribute__((cleanup(release)))
#define AUTO_FREE AUTO(free_at)
#define AUTO_CLOSE AUTO(close_at)

static inline void free_at(void *pointer)
{
    free(*(void **)pointer);
}

static inline void close_at(const int *fd)
{
    if (*fd >= 0)
        close(*fd);
}

/* Whole huge pages, which the kernel fills and pins faster than small ones, for free(); or NULL with an
 * error. */
void *huge_pages(size_t size);

/* Reserves addresses, for munmap(), at which a mapping can have huge pages; or gives NULL with an error. */
void *huge_range(size_t size);
/* Shared memory has small pages unless it is asked for huge ones, which are several times as quick to make,
 * to pin and to free. This takes whole ones, and changes no byte. Where the kernel refuses, the small ones
 * serve. */
void make_pages_huge(void *memory, size_t size);

/* Makes room for one more item in an array of `count`, which doubles. */
void *grow_array(void *array, size_t count, size_t item_size);
#define APPEND(array, count) ((array) = grow_array(array, count, sizeof(*(array))), &(array)[(count)++])

/* Arithmetic on users' numbers sticks at UINT64_MAX, which every limit refuses. */
static inline uint64_t size_add(uint64_t a, uint64_t b)
{
    return __builtin_add_overflow(a, b, &a) ? UINT64_MAX : a;
}

static inline uint64_t size_mul(uint64_t a, uint64_t b)
{
    return __builtin_mul_overflow(a, b, &a) ? UINT64_MAX : a;
}

static inline uint64_t divide_up(uint64_t a, uint64_t unit)
{
    return a / unit + (a % unit != 0);
}

static inline uint64_t round_up(uint64_t a, uint64_t unit)
{
    return size_mul(divide_up(a, unit), unit);
}

/* Host and device memory share one address space, in which addresses travel as integers. */
static inline uint64_t address_of(const void *pointer)
{
    return (uintptr_t)pointer;
}

static inline void *pointer_to(uint64_t address)
{
    return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

/* Nanoseconds on the monotonic clock. */
uint64_t clock_now(void);

/* Bytes, or a share of a device's memory. All zero means the default. */
struct amount {
    uint64_t bytes;
    double percent;
};
