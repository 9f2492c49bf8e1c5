/* The program of a worker that decodes users' files. */
#include "gpu/worker/main.h"
#include "fs/transfer/decoder.h"

int main(void)
{
    return worker_main(DECODER, serve_decodes);
}
