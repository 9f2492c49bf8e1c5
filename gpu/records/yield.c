/* What follows each drop of the lock. The tests link another in its place. */
#include "gpu/records/lock.h"

void lock_yield(void)
{
}
