/* The server of server.h, listening on its socket. */
#pragma once

#include "common/wire.h"
#include "fs/socket/attach.h"
#include "tests/fuzz/server.h"

static inline void start_listening_server(char **argv)
{
    start_server(argv);
    lock_take();
    assert(attach_bind() == 0 && attach_start() == 0);
    lock_drop();
}

static inline int dial(void)
{
    int server = wire_dial(abstract_listener.name, sizeof abstract_listener.name, true);
    assert(server >= 0);
    return server;
}
