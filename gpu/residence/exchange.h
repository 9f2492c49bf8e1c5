/* An *exchange* brings storages back by turns with evicting others, through a spill that cannot hold both:
 * what has come back leaves room there for more to go. One that stopped part-way might be unable to go back
 * either, and two programs would then wait for each other for ever. So it is tried on paper first. */
#pragma once

#include "gpu/memory/storage.h"

/* The units that go one way. */
struct exchange_side {
    struct storage **units; /* in order of preference */
    size_t count;
    uint64_t room; /* where they are going */
    size_t chosen; /* so many at the front */
};

/* False if they would not all come back, for which the device lacks so many bytes. Otherwise it chooses the
 * next step: those to evict, or if there are none, those to bring back. */
bool exchange_choose(struct exchange_side *leaving, struct exchange_side *coming, uint64_t lacking);
