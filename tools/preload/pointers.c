/* Answering for memory in the mount as the driver would for its own. A lot's shadow answers in its sleep. */
#include "tools/preload/pointers.h"

#include "tools/preload/calls.h"
#include "tools/preload/ledger.h"

/* Gives the address to ask the driver about. What the program has mapped itself must be there. */
static int begin_question(CUdeviceptr address, struct lot *lot, CUdeviceptr *asked)
{
    if (!ledger_find(address, lot))
        *lot = (struct lot){0};
    *asked = lot->shadow ?: address;
    return lot->handle ? gate_enter() : CUDA_SUCCESS;
}

/* True if the answer is about the shadow. */
static bool end_question(const struct lot *lot, int result)
{
    if (lot->handle)
        program_leave();
    return lot->shadow && result == CUDA_SUCCESS;
}

static void correct(const struct lot *lot, CUpointer_attribute attribute, void *value, CUdeviceptr address)
{
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        *(CUdeviceptr *)value = address;
        break;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
        *(CUdeviceptr *)value = lot->address;
        break;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        *(size_t *)value = lot->size;
        break;
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
        *(size_t *)value = round_up(lot->size, HUGE_PAGE);
        break;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        *(int *)value = lot->device;
        break;
    case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE: /* a network card would not follow it in a sleep */
        *(bool *)value = false;
        break;
    default:
        break;
    }
}

int hook_attribute(void *value, CUpointer_attribute attribute, CUdeviceptr address)
{
    struct lot lot;
    CUdeviceptr asked;
    int result = begin_question(address, &lot, &asked);
    if (result != CUDA_SUCCESS)
        return result;
    result = REAL(hook_attribute)(value, attribute, asked);
    if (end_question(&lot, result))
        correct(&lot, attribute, value, address);
    return result;
}

int hook_attributes(unsigned count, CUpointer_attribute *attributes, void **values, CUdeviceptr address)
{
    struct lot lot;
    CUdeviceptr asked;
    int result = begin_question(address, &lot, &asked);
    if (result != CUDA_SUCCESS)
        return result;
    result = REAL(hook_attributes)(count, attributes, values, asked);
    if (end_question(&lot, result))
        for (unsigned i = 0; i < count; i++)
            correct(&lot, attributes[i], values[i], address);
    return result;
}

int hook_range(CUdeviceptr *start, size_t *size, CUdeviceptr address)
{
    struct lot lot;
    CUdeviceptr asked;
    int result = begin_question(address, &lot, &asked);
    if (result != CUDA_SUCCESS)
        return result;
    result = REAL(hook_range)(start, size, asked);
    if (!end_question(&lot, result))
        return result;
    if (start)
        *start = lot.address;
    if (size)
        *size = lot.size;
    return CUDA_SUCCESS;
}

int hook_set_attribute(const void *value, CUpointer_attribute attribute, CUdeviceptr address)
{
    struct lot lot;
    bool shadowed = ledger_find(address, &lot) && lot.shadow;
    return REAL(hook_set_attribute)(value, attribute, shadowed ? lot.shadow : address);
}
