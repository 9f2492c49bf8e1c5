/* Hooks for questions about an address. */
#pragma once

#include "tools/preload/cuda.h"

int hook_attribute(void *value, CUpointer_attribute attribute, CUdeviceptr address);
int hook_attributes(unsigned count, CUpointer_attribute *attributes, void **values, CUdeviceptr address);
int hook_set_attribute(const void *value, CUpointer_attribute attribute, CUdeviceptr address);
int hook_range(CUdeviceptr *start, size_t *size, CUdeviceptr address);
