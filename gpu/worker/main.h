/* What a worker's program runs. Whichever program that is, its command line is `gpufs worker ROLE DEVICE`. */
#pragma once

enum worker_kind { RUNNER, COMPILER, DECODER };

/* Becomes the user, and has `serve` work until it fails. */
int worker_main(enum worker_kind kind, int (*serve)(void));
