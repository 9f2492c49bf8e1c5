/* Reading a kernel's traits off its optimised code, where comments, macros and dead code cannot mislead. */
#include "gpu/worker/traits.h"

static const char *const host_functions[] = {"rand",    "srand",   "rand_r",  "random",  "srandom",
                                             "drand48", "lrand48", "mrand48", "srand48", "time"};

/* Where the text goes on after a kernel that is not `entry`. Functions all count, whoever calls them. */
static const char *skip_other_kernel(const char *at, const char *entry)
{
    const char *name = after_prefix(at, ".entry");
    if (!name)
        return at;
    name += strspn(name, " \t\r\n");
    const char *rest = after_prefix(name, entry);
    if (rest && strchr("( \t\r\n", *rest))
        return at;
    at += strcspn(at, "{;");
    for (int depth = *at == '{'; depth > 0 && at[1];) {
        at++;
        depth += (*at == '{') - (*at == '}');
    }
    return *at ? at : at - 1;
}

/* A register such as %tid.y, or the whole vector. */
static unsigned axes_named(const char *at, const char *name)
{
    const char *rest = after_prefix(at, name);
    if (!rest)
        return 0;
    return rest[0] == '.' && rest[1] >= 'x' && rest[1] <= 'z' ? 1U << (rest[1] - 'x') : 7;
}

unsigned traits_of(const char *assembly, const char *entry)
{
    if (!assembly)
        return 0;
    unsigned threads = 0, blocks = 0, atomics = 0;
    for (const char *at = assembly; *at; at++) {
        at = skip_other_kernel(at, entry);
        threads |= axes_named(at, "%tid") | axes_named(at, "%laneid") | axes_named(at, "%warpid");
        blocks |= axes_named(at, "%ctaid") | axes_named(at, "%cluster") | axes_named(at, "%smid");
        if (strchr(" \t{", *at) && (after_prefix(at + 1, "atom.") || after_prefix(at + 1, "red.")))
            atomics = HAS_ATOMICS;
    }
    return (~threads & 7) * IGNORES_THREAD_INDEX | (~blocks & 7) * IGNORES_BLOCK_INDEX | atomics;
}

static const char *find_host_function(const char *bytes, size_t size, char before, const char *after)
{
    for (size_t i = 0; i < COUNT(host_functions); i++) {
        char wanted[48];
        int length = snprintf(wanted, sizeof wanted, "%c%s%s", before, host_functions[i], after);
        if (bytes && memmem(bytes, size, wanted, (size_t)length))
            return host_functions[i];
    }
    return "";
}

const char *host_function_in(const struct blob *image)
{
    return find_host_function(image->bytes, image->size, '\0', "@GLIBC");
}

const char *host_function_missed(const char *words)
{
    return find_host_function(words, strlen(words), '"', "\" is undefined");
}

char traits_unread_axis(unsigned traits, const uint32_t grid[3], const uint32_t block[3], const char **index)
{
    unsigned threads = traits / IGNORES_THREAD_INDEX & 7, blocks = traits / IGNORES_BLOCK_INDEX & 7;
    for (unsigned axis = 0; axis < 3; axis++) {
        bool no_thread = threads >> axis & 1, no_block = blocks >> axis & 1;
        /* Atomics can share work out in the place of an index. That is taken to be so, unless the kernel goes
         * by indices along another axis and by none along this one. */
        if (traits & HAS_ATOMICS && (!no_thread || !no_block || (threads & blocks) == 7))
            continue;
        bool repeats_threads = no_thread && block[axis] > 1;
        *index = repeats_threads ? "threadIdx" : "blockIdx";
        if (repeats_threads || (no_block && grid[axis] > 1))
            return "xyz"[axis];
    }
    return 0;
}
