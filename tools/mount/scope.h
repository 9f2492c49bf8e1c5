/* systemd's scopes, which it kills whole when a terminal closes or a session ends. */
#pragma once

/* Moves this process from a terminal's or a session's scope to one of its own. A service, and a scope that
 * was made with systemd-run, are where their user wants the mount, and are not left. */
int scope_leave(void);
