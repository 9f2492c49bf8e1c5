/* The server's end of its line to the keeper. Once the keeper has gone, the mount is *unguarded*, and holding
 * and dropping do nothing. None of this needs the server's lock. */
#pragma once

#include "keeper/keeper.h"

/* Called first. Fails in a process that no keeper started. */
int keeper_connect(void);
/* 0 if there is none. */
pid_t keeper_pid(void);

/* Has the keeper hold a descriptor. That comes before any record that names it. */
int keeper_hold(int fd);
/* Likewise, under one of the fixed numbers. */
int keeper_hold_as(int fd, int number);
/* Has it let go. That comes after the last such record has gone, and before the descriptor is closed. */
void keeper_drop(int fd);

/* Notes that a record names an inherited descriptor. The second closes all that none did. */
int keeper_claim(int fd);
void keeper_drop_unclaimed(void);

/* Whether this server was asked for, so that the last one can still go on. Not so after a crash. */
bool keeper_has_other_server(void);
/* Returns once no other server is alive. */
int keeper_ready(void);
/* Passes on the calling thread's error, as the reason that this server cannot serve. */
void keeper_give_up(void);
/* Returns only if the installed program could not take over. */
int keeper_replace(void);
void keeper_end(void);
/* For when the line has been hung up. */
void keeper_lost(void);
