/* Trying an exchange on paper. */
#include "gpu/residence/exchange.h"

#include "gpu/residence/move.h"

/* Chooses those that fit, until it has so many bytes. The rest keep their order. */
static uint64_t choose(struct exchange_side *side, uint64_t wanted)
{
    uint64_t bytes = 0;
    for (size_t i = side->chosen; i < side->count && bytes < wanted; i++) {
        struct storage *unit = side->units[i];
        uint64_t size = unit_bytes(unit);
        if (size > side->room)
            continue;
        struct storage **front = &side->units[side->chosen];
        memmove(front + 1, front, (i - side->chosen++) * sizeof(void *));
        *front = unit;
        side->room -= size;
        bytes += size;
    }
    return bytes;
}

/* Returns whether anything would move. */
static bool try_round(struct exchange_side *leaving, struct exchange_side *coming, uint64_t *lacking)
{
    uint64_t left = choose(leaving, *lacking);
    *lacking = excess(*lacking, left);
    coming->room += left;
    uint64_t came = choose(coming, UINT64_MAX);
    leaving->room += came;
    return left + came > 0;
}

bool exchange_choose(struct exchange_side *leaving, struct exchange_side *coming, uint64_t lacking)
{
    if (!try_round(leaving, coming, &lacking))
        return false;
    struct exchange_side later_leaving = *leaving, later_coming = *coming;
    while (later_coming.chosen < later_coming.count)
        if (!try_round(&later_leaving, &later_coming, &lacking))
            return false;
    return true;
}
