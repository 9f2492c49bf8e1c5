/* The server's side of a clerk: a worker that takes one request at a time, with a memfd, and answers with
 * another. Compilers and decoders are clerks. */
#pragma once

#include "gpu/worker/link.h"

struct clerk {
    struct worker worker;
    const struct role *roles; /* its own and its fellows' */
    size_t role_count;
    bool answered;
    int error, answer;
    char cause[ERROR_MAX];
};

int clerk_hear(struct worker *worker, const struct report *report, size_t bytes, int fd);
#define CLERK_ROLE(name)                                                                                     \
    {                                                                                                        \
        name, sizeof(struct clerk), clerk_hear, NULL, NULL                                                   \
    }

/* Waits until the user's clerk in one of the roles is free, and keeps it for the caller. */
int clerk_claim(const struct role *roles, size_t count, struct device *device, const struct user *user,
                struct clerk **clerk);
/* Waits, and lets the clerk go. Takes over `fd`, or fails with it if it is an error. Gives the answer's memfd
 * if there was one, even on failure. ETIMEDOUT after `seconds`, unless they are 0. */
int clerk_ask(struct clerk *clerk, const void *request, size_t size, int fd, double seconds, int *answer);
