/* The server starts its workers by running its own program again, as `gpufs worker WORD…`. */
#pragma once

/* `words` are those after "worker". */
int worker_main(int count, char **words);
