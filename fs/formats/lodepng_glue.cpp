// The table through which C calls lodepng.
#include "fs/formats/lodepng_glue.h"

#define LODEPNG_ADDRESS(name) lodepng_##name,
const struct lodepng_functions lode = {LODEPNG_FUNCTIONS(LODEPNG_ADDRESS)};
