// The transforms along one axis of a pass. fourier_lines.h is compiled once for each width of vector. The
// standard headers that it uses are all here, so that their functions are compiled for any processor.
#pragma once

#include <algorithm>
#include <atomic>
#include <cmath>
#include <complex>
#include <memory>
#include <utility>
#include <vector>

extern "C" {
#include "common/parallel.h"
#include "gpu/cpu/crew.h"
#include "gpu/shape/transform.h"
}

struct fourier_axis {
    uint64_t bytes = 0; // that it holds

    virtual ~fourier_axis() = default;
    virtual void run(const void *from, void *to) = 0;
};

// These throw std::bad_alloc.
fourier_axis *fourier_axis_avx2(const struct transform &pass, unsigned axis);
fourier_axis *fourier_axis_avx512(const struct transform &pass, unsigned axis);
