/* utlist's linked lists. Its macros evaluate their arguments many times, so those must have no effects. */
#pragma once

#include <utlist.h>

#ifdef __clang_analyzer__
/* The analyzer cannot see that the first of several items has a next, and reports every removal. */
void list_remove_opaquely(void *head, void *item);
#undef DL_DELETE
#define DL_DELETE(head, item) list_remove_opaquely((void *)&(head), item)
#endif
