/* A whole server inside the fuzz target, with a small cpu device and no mount. Each input gets a new
 * directory with a few buffers, whose stream must work again after a reset. */
#pragma once

#include "fs/control/control.h"
#include "fs/status/status.h"
#include "fs/transfer/decoder.h"
#include "fs/tree/directory.h"
#include "fs/tree/file.h"
#include "fs/tree/receipt.h"
#include "gpu/order/op.h"
#include "gpu/records/lock.h"
#include "gpu/worker/main.h"
#include "tests/fuzz/stand_in.h"

static struct caller caller;
static struct node *device_directory, *directory;

static inline void forget_nothing(const struct node *node)
{
    (void)node;
}

static inline void notify_no_one(struct node *node, const char *name)
{
    (void)node, (void)name;
}

static inline void start_server(char **words)
{
    if (words[1] && strcmp(words[1], "worker") == 0) {
        if (strcmp(words[2], "decode") == 0)
            _exit(worker_main(DECODER, serve_decodes));
        stand_in();
    }
    static const struct device_options options = {
        .devices = "cpu", .size.bytes = 16 * MIB, .compile_timeout = 60, .worker_idle = 60};
    int script = memfd_of("", 0);
    assert(dup2(script, SCRIPT_FD) == SCRIPT_FD && devices_open(&options) == 0);
    close(script);
    caller = (struct caller){getuid(), getgid(), getpid()};
    tree_notify = notify_no_one;
    tree_forget_attributes = forget_nothing;
    assert(ops_start() == 0);
    lock_take();
    tree_build("/gpu", false);
    device_directory = directory_find(tree_root, "cpu");
    lock_drop();
}

/* Starts a request too, or the last one's receipt would say that the work is done. */
static inline struct handle *open_in(struct node *parent, const char *name, int flags)
{
    static uint64_t requests;
    struct node *node;
    struct handle *handle;
    receipt_begin(++requests);
    assert(tree_lookup(parent, name, &caller, &node) == 0);
    assert(file_open(node, flags, node->kind == &buffer_kind ? NULL : user_of(&caller), caller.pid,
                     &handle) == 0);
    node_unref(node);
    return handle;
}

static inline int send_commands(const char *text, size_t size)
{
    struct handle *control = open_in(directory, ".ctl", O_WRONLY);
    ssize_t result = file_write(control, 0, 0, text, size);
    file_release(control);
    return (int)MIN(result, 0);
}

#define SEND(text) send_commands(text, sizeof(text) - 1)

/* Takes the lock. */
static inline void begin_input(void)
{
    lock_take();
    assert(directory_create(device_directory, "d", S_IFDIR | 0755, &caller, &directory) == 0);
    assert(SEND("alloc a u8 9x7\nalloc b f32 7,9\nalloc c u8x4 4x4 layout=array\nalloc k.cu u8 1\nfill k.cu "
                "32\n") == 0);
}

static inline void remove_all_in(struct node *parent)
{
    for (const struct entry *entry; (entry = parent->directory.entries);) {
        char *name = copy_text(entry->name);
        if (entry->node->kind == &directory_kind)
            remove_all_in(entry->node);
        assert(directory_remove(parent, name, &caller) == 0);
        free(name);
    }
}

static inline void end_input(void)
{
    SEND("end\n");
    assert(SEND("reset\nsync\n") == 0);
    node_unref(directory);
    remove_all_in(device_directory);
    lock_drop();
}
