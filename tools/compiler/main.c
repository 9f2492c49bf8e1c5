/* The program of a worker that compiles kernels. */
#include "gpu/worker/main.h"
#include "gpu/worker/self.h"

int main(void)
{
    return worker_main(COMPILER, serve_compiles);
}
