/* The stand-in driver's streams, events and modules. A launch is noted, and most do nothing. */
#include "tests/doubles/stand_in/stand_in.h"

#include "gpu/cuda/library.h"

#include <elf.h>

#define NOTED_BYTES 64

struct CUevent_st {
    CUcontext context;
};

struct CUfunc_st {
    char *name;
    const char *form;
    CUdeviceptr variable;
    size_t variable_size;
    bool launched;
};

struct CUmod_st {
    char *image;
    size_t size;
    struct CUfunc_st function;
};

CUresult cuStreamCreate(CUstream *stream, unsigned flags)
{
    REQUIRE_CONTEXT(current);
    REQUIRE(flags == CU_STREAM_NON_BLOCKING, NOT_SUPPORTED);
    REQUIRE(*stream = malloc(sizeof **stream), OUT_OF_MEMORY);
    (*stream)->context = current;
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream)
{
    REQUIRE_STREAM(stream);
    return work_wait();
}

CUresult cuEventCreate(CUevent *event, unsigned flags)
{
    (void)flags;
    REQUIRE_CONTEXT(current);
    REQUIRE(*event = malloc(sizeof **event), OUT_OF_MEMORY);
    (*event)->context = current;
    return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event)
{
    REQUIRE(event && event->context == current, INVALID_HANDLE);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    REQUIRE_STREAM(stream);
    return cuEventQuery(event);
}

CUresult cuEventSynchronize(CUevent event)
{
    return cuEventQuery(event);
}

/* A cubin runs only on the kind of GPU that it is for, and PTX on that kind or a later one. */
CUresult cuModuleLoadDataEx(CUmodule *loaded, const void *image, unsigned count, CUjit_option *options,
                            void **values)
{
    (void)count, (void)options, (void)values;
    REQUIRE_CONTEXT(current);
    REQUIRE(take_overhead(), OUT_OF_MEMORY);
    struct CUmod_st module;
    if (strncmp(image, ELFMAG, SELFMAG) == 0) {
        const Elf64_Ehdr *elf = image;
        int target = (int)(elf->e_flags >> (elf->e_ident[EI_ABIVERSION] >= 8 ? 8 : 0) & 0xff);
        REQUIRE(elf->e_machine == EM_CUDA, INVALID_IMAGE);
        REQUIRE(target == capability(current->device), NO_BINARY_FOR_GPU);
        module = (struct CUmod_st){.size = elf->e_shoff + elf->e_shnum * sizeof(Elf64_Shdr),
                                   .function.form = "cubin"};
    } else {
        const char *target = strstr(image, ".target sm_");
        REQUIRE(target && strtol(target + strlen(".target sm_"), NULL, 10) <= capability(current->device),
                INVALID_PTX);
        module = (struct CUmod_st){.size = strlen(image), .function.form = "ptx"};
    }
    REQUIRE(*loaded = malloc(sizeof module + module.size), OUT_OF_MEMORY);
    module.image = memcpy(*loaded + 1, image, module.size);
    **loaded = module;
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module)
{
    free(module->function.name);
    free(module);
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    REQUIRE(memmem(module->image, module->size, name, strlen(name)), NOT_FOUND);
    module->function.name = strdup(name);
    *function = &module->function;
    return CUDA_SUCCESS;
}

/* Only a cubin's symbols are looked through. */
CUresult cuModuleGetGlobal(CUdeviceptr *address, size_t *size, CUmodule module, const char *name)
{
    REQUIRE(strcmp(module->function.form, "cubin") == 0 && !size, NOT_SUPPORTED);
    const Elf64_Ehdr *elf = (const void *)module->image;
    const Elf64_Shdr *sections = (const void *)(module->image + elf->e_shoff), *table = sections;
    while (table->sh_type != SHT_SYMTAB)
        table++;
    const Elf64_Sym *symbols = (const void *)(module->image + table->sh_offset);
    for (size_t i = 0; i < table->sh_size / sizeof *symbols; i++)
        if (strcmp(module->image + sections[table->sh_link].sh_offset + symbols[i].st_name, name) == 0) {
            CUresult result = cuMemAlloc(address, symbols[i].st_size);
            module->function.variable = *address;
            module->function.variable_size = symbols[i].st_size;
            return result;
        }
    return CUDA_ERROR_NOT_FOUND;
}

static void note_bytes(const char *label, const unsigned char *bytes, size_t size)
{
    char digits[2 * NOTED_BYTES + 1] = "";
    for (size_t i = 0; i < size; i++)
        snprintf(digits + 2 * i, 3, "%02x", bytes[i]);
    note("%s %s\n", label, digits);
}

static CUresult note_values(CUfunction function, void **values, CUstream stream)
{
    unsigned char bytes[NOTED_BYTES] = {0};
    size_t size = MIN(function->variable_size, sizeof bytes);
    CUresult result =
        size ? cuMemcpyAsync(address_of(bytes), function->variable, size, stream) : CUDA_SUCCESS;
    if (result == CUDA_SUCCESS)
        note_bytes(size ? "variable" : "argument", size ? bytes : values[0], size ?: NOTED_BYTES);
    return result;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                        CUstream stream, void **values, void **extra)
{
    (void)shared, (void)extra;
    REQUIRE_STREAM(stream);
    REQUIRE(grid_x && grid_y && grid_z && block_x * block_y * block_z - 1 < 1024, INVALID_VALUE);
    REQUIRE(function->launched || take_overhead(), OUT_OF_MEMORY);
    function->launched = true;
    if (strcmp(function->name, "add_slowly") == 0)
        return work_launch(values);
    note("launch %s %s\n", function->form, function->name);
    return has_switch("values") ? note_values(function, values, stream) : CUDA_SUCCESS;
}

CUresult cuLaunchCooperativeKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                                   unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                                   CUstream stream, void **values)
{
    REQUIRE((uint64_t)grid_x * grid_y * grid_z <= 64, COOPERATIVE_LAUNCH_TOO_LARGE);
    note("cooperative\n");
    return cuLaunchKernel(function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared, stream, values,
                          NULL);
}

/* gpufs wants these to exist, under the names that the header gives them. */
#define LABEL(name) SYMBOL_TEXT(name)
#define UNSUPPORTED(name)                                                                                    \
    CUresult lacks_##name(void) __asm__(LABEL(name));                                                        \
    CUresult lacks_##name(void)                                                                              \
    {                                                                                                        \
        return CUDA_ERROR_NOT_SUPPORTED;                                                                     \
    }

/* clang-format off */
UNSUPPORTED(cuEventElapsedTime) UNSUPPORTED(cuEventDestroy)
UNSUPPORTED(cuFuncSetAttribute) UNSUPPORTED(cuArray3DCreate) UNSUPPORTED(cuArrayDestroy)
UNSUPPORTED(cuTexObjectCreate) UNSUPPORTED(cuTexObjectDestroy) UNSUPPORTED(cuSurfObjectCreate)
UNSUPPORTED(cuSurfObjectDestroy)
UNSUPPORTED(cuIpcGetMemHandle) UNSUPPORTED(cuIpcOpenMemHandle) UNSUPPORTED(cuIpcCloseMemHandle)
UNSUPPORTED(cuMemRetainAllocationHandle)
UNSUPPORTED(cuGraphCreate) UNSUPPORTED(cuGraphDestroy) UNSUPPORTED(cuGraphAddChildGraphNode)
UNSUPPORTED(cuGraphInstantiateWithFlags) UNSUPPORTED(cuGraphLaunch) UNSUPPORTED(cuGraphExecDestroy)
