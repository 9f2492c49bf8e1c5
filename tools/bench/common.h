/* What the benchmark's programs share: random data that any thread can make or check at any offset, threads,
 * the clock, and giving up. */
#pragma once

#include "gpu/base/text.h"
#include "gpu/base/threads.h"

#include <err.h>
#include <fcntl.h>
#include <unistd.h>

#define THREADS_MAX 16

/* SplitMix64, which needs no state but the index. */
static inline uint64_t random_word(uint64_t seed, uint64_t index)
{
    uint64_t word = ((seed << 40) + index + 1) * UINT64_C(0x9e3779b97f4a7c15);
    word = (word ^ (word >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    word = (word ^ (word >> 27)) * UINT64_C(0x94d049bb133111eb);
    return word ^ (word >> 31);
}

/* Here and below, offsets and sizes are multiples of 8. */
static inline void random_fill(void *bytes, uint64_t seed, uint64_t offset, uint64_t size)
{
    uint64_t *words = bytes;
    for (uint64_t i = 0; i < size / 8; i++)
        words[i] = random_word(seed, offset / 8 + i);
}

static inline void random_check(const void *bytes, uint64_t seed, uint64_t offset, uint64_t size)
{
    const uint64_t *words = bytes;
    for (uint64_t i = 0; i < size / 8; i++)
        if (words[i] != random_word(seed, offset / 8 + i))
            errx(1, "wrong bytes at offset %" PRIu64, offset + 8 * i);
}

static inline double seconds_now(void)
{
    return (double)clock_now() / SECOND;
}

static inline uint64_t number_of(const char *text)
{
    uint64_t number;
    if (parse_count("number", text, &number) < 0)
        errx(2, "%s", error_text());
    return number;
}

static inline int open_or_exit(const char *path, int flags)
{
    int fd = open(path, flags, 0644);
    if (fd < 0)
        err(1, "cannot open %s", path);
    return fd;
}

static inline void close_or_exit(int fd)
{
    if (close(fd) < 0)
        err(1, "close");
}

static inline void write_or_exit(int fd, const void *bytes, uint64_t size, uint64_t offset)
{
    ssize_t done = pwrite(fd, bytes, size, (off_t)offset);
    if (done != (ssize_t)size)
        errx(1, "write at %" PRIu64 ": %s", offset, done < 0 ? strerror(errno) : "cut short");
}

static inline void read_or_exit(int fd, void *bytes, uint64_t size, uint64_t offset)
{
    ssize_t done = pread(fd, bytes, size, (off_t)offset);
    if (done != (ssize_t)size)
        errx(1, "read at %" PRIu64 ": %s", offset, done < 0 ? strerror(errno) : "cut short");
}

static inline int spread_call(void *body, uint64_t index)
{
    (*(void (**)(uint64_t))body)(index);
    return 0;
}

/* parallel_for, with a body that exits where it fails. */
static inline void spread(uint64_t count, unsigned threads, void (*body)(uint64_t))
{
    parallel_for(count, threads, spread_call, (void *)&body);
}
