/* Standing between a program and the driver. These are the library's only exports. */
#include "tools/preload/entries.h"

#include "tools/preload/escapes.h"
#include "tools/preload/linked.h"
#include "tools/preload/start.h"
#include "tools/preload/symbols.h"

#include <dlfcn.h>
#include <stdatomic.h>

/* An entry compiles to a store and a jump. */
#define ENTRY(name, call)                                                                                    \
    int name(WORDS(uint64_t))                                                                                \
    {                                                                                                        \
        chosen = &(call);                                                                                    \
        return call_chosen(WORDS());                                                                         \
    }

#define LINKED_ENTRY(name)                                                                                   \
    static struct call call_##name = {.symbol = #name};                                                      \
    ENTRY(name, call_##name)
LINKED_FUNCTIONS(LINKED_ENTRY)

/* Entries for the functions that are looked up, whatever their names. They are numbered in octal. */
/* clang-format off */
#define EIGHT(X, n) X(n##0) X(n##1) X(n##2) X(n##3) X(n##4) X(n##5) X(n##6) X(n##7)
#define SIXTY_FOUR(X, n) \
    EIGHT(X, n##0) EIGHT(X, n##1) EIGHT(X, n##2) EIGHT(X, n##3) \
    EIGHT(X, n##4) EIGHT(X, n##5) EIGHT(X, n##6) EIGHT(X, n##7)
#define FIVE_TWELVE(X, n) \
    SIXTY_FOUR(X, n##0) SIXTY_FOUR(X, n##1) SIXTY_FOUR(X, n##2) SIXTY_FOUR(X, n##3) \
    SIXTY_FOUR(X, n##4) SIXTY_FOUR(X, n##5) SIXTY_FOUR(X, n##6) SIXTY_FOUR(X, n##7)
/* clang-format on */
#define NUMBERED(X) FIVE_TWELVE(X, 00) FIVE_TWELVE(X, 01)
#define NUMBERED_COUNT 1024

static struct call numbered_calls[NUMBERED_COUNT];
#define NUMBERED_ENTRY(number) static ENTRY(numbered_##number, numbered_calls[number])
NUMBERED(NUMBERED_ENTRY)
#define NUMBERED_NAME(number) numbered_##number,
static driver_function *const numbered_entries[NUMBERED_COUNT] = {NUMBERED(NUMBERED_NAME)};

/* Each of the driver's functions has one entry, but for a race. A lock could be held through a fork(). */
static void *entry_for(void *function, const char *name)
{
    static atomic_size_t taken;
    for (size_t i = 0; i < MIN(taken, NUMBERED_COUNT); i++)
        if (numbered_calls[i].function == function)
            return numbered_entries[i];
    /* cuGetProcAddress() takes a bare name, and the address tells which version and variant it chose. */
    Dl_info found;
    bool exported = dladdr(function, &found) && found.dli_saddr == function;
    struct call call = {.symbol = exported ? found.dli_sname : name};
    if (!call_prepare(&call, function))
        return function;
    size_t number = taken++;
    if (number >= NUMBERED_COUNT) {
        fputs("gpufs: this NVIDIA driver has too many functions for `gpufs exec`: upgrade gpufs\n", stderr);
        abort();
    }
    numbered_calls[number].symbol = copy_text(call.symbol);
    numbered_calls[number].rule = call.rule;
    numbered_calls[number].per_thread = call.per_thread;
    numbered_calls[number].function = function;
    return numbered_entries[number];
}

int hook_get_address(const char *name, void **function, int version, uint64_t flags, void *status)
{
    int result = REAL(hook_get_address)(name, function, version, flags, status);
    if (result == 0 && *function)
        *function = entry_for(*function, name);
    return result;
}

/* A program that links the driver weakly may not have loaded it. */
bool entry_bind(struct call *call)
{
    if (!loaded_driver() && !(dlopen(DRIVER_NAME, RTLD_LAZY) && loaded_driver()))
        return false;
    driver_function *function = libc_dlsym()(loaded_driver(), call->symbol);
    if (function)
        call_prepare(call, function);
    return function;
}

static bool is_ours(const void *address)
{
    Dl_info here, there;
    return dladdr(numbered_calls, &here) && dladdr(address, &there) && here.dli_fbase == there.dli_fbase;
}

/* False if the name is nothing to do with the driver. */
static bool look_up(void *library, const char *name, void **answer)
{
    void *driver = loaded_driver();
    void *function = driver ? libc_dlsym()(driver, name) : NULL;
    void *found = libc_dlsym()(library, name);
    if (function && (library == RTLD_DEFAULT || found == function || is_ours(found))) {
        *answer = entry_for(function, name);
        dlerror();
        return true;
    }
    if (!is_ours(found))
        return false;
    /* The program would not have found it without this library. */
    *answer = libc_dlsym()(RTLD_NEXT, name);
    return true;
}

/* What RTLD_NEXT and RTLD_DEFAULT find depends on the return address, so other names must go on by a tail
 * call. The Makefile has this file optimised in every build. */
void *dlsym(void *restrict library, const char *restrict name)
{
    static _Thread_local void *answer; /* one on the stack could rule that out */
    bool like_cuda = name[0] == 'c' && name[1] == 'u' && name[2] >= 'A' && name[2] <= 'Z';
    if (like_cuda && library != RTLD_NEXT && look_up(library, name, &answer))
        return answer;
    return libc_dlsym()(library, name);
}

/* A library that is bound to its own dependencies first reaches the driver past all of the above. Where a
 * file is looked for depends on the return address, so this is a tail call too. */
void *dlopen(const char *file, int flags)
{
    if (flags & RTLD_DEEPBIND && started())
        escape_note();
    void *(*next)(const char *, int) = libc_dlsym()(RTLD_NEXT, "dlopen");
    return next(file, flags);
}
