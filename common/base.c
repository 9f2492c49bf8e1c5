/* Error messages, small allocations and the clock. */
#include "common/base.h"

#include <stdarg.h>
#include <sys/mman.h>
#include <time.h>

#define COLLAPSE 25 /* MADV_COLLAPSE, of Linux 6.1 */

bool (*memory_rescue)(void);
static _Thread_local char message[ERROR_MAX];

const char *error_text(void)
{
    return message;
}

void error_copy(char *to, size_t room, const char *text)
{
    size_t length = strlen(text), half = (room - sizeof "…") / 2;
    if (length < room)
        memmove(to, text, length + 1);
    else
        snprintf(to, room, "%.*s…%s", (int)half, text, text + length - half);
}

static char *format_list(const char *format, va_list args)
{
    char *text;
    va_list copy;
    va_copy(copy, args);
    int length = vasprintf(&text, format, copy);
    va_end(copy);
    return length < 0 ? NULL : text;
}

void error_set(const char *format, ...)
{
    int code = errno;
    va_list args;
    va_start(args, format);
    char *text = format_list(format, args);
    va_end(args);
    error_copy(message, sizeof message, text ? text : "no host memory is left");
    free(text);
    errno = code;
}

void error_set_errno(const char *format, ...)
{
    int code = errno;
    char what[ERROR_MAX];
    va_list args;
    va_start(args, format);
    vsnprintf(what, sizeof what, format, args);
    va_end(args);
    error_set("%s: %s", what, strerror(code));
    errno = code;
}

void out_of_memory(void)
{
    if (!memory_rescue || !memory_rescue()) {
        fputs("gpufs: out of host memory\n", stderr);
        abort();
    }
}

char *format(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *text = must(format_list(format, args));
    va_end(args);
    return text;
}

void *huge_pages(size_t size)
{
    size = round_up(MAX(size, 1), HUGE_PAGE);
    void *memory = aligned_alloc(HUGE_PAGE, size);
    if (memory)
        madvise(memory, size, MADV_HUGEPAGE);
    else
        error_set("no host memory for %zu bytes", size);
    return memory;
}

void *huge_range(size_t size)
{
    char *range = mmap(NULL, size + HUGE_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (range == MAP_FAILED) {
        error_set_errno("no addresses left for host memory");
        return NULL;
    }
    size_t before = round_up(address_of(range), HUGE_PAGE) - address_of(range);
    munmap(range, before);
    munmap(range + before + size, HUGE_PAGE - before);
    return range + before;
}

/* The kernel wants one small page to be there first. Touching it would be fatal in a file that has shrunk. */
void make_pages_huge(void *memory, size_t size)
{
    for (size_t at = 0; at < size; at += HUGE_PAGE)
        madvise((char *)memory + at, 1, MADV_POPULATE_READ);
    madvise(memory, size, COLLAPSE);
}

void *grow_array(void *array, size_t count, size_t item_size)
{
    if ((count & (count - 1)) == 0)
        array = must(reallocarray(array, count ? 2 * count : 1, item_size));
    memset((char *)array + count * item_size, 0, item_size);
    return array;
}

uint64_t clock_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

char *copy_text(const char *text)
{
    return must(strdup(text));
}
