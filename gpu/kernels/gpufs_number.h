/* A literal of an expression, as its kernel is given it. It comes in each type that it may have, since a GPU
 * is slow to convert a double. */
#pragma once

struct gpufs_number {
    union {
        double f64;
        long i64;
    };
    float f32;
    int i32;
};
