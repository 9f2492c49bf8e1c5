/* Loading a CUDA module, and listing the kernels of one that came with no source. */
#include "gpu/cuda/driver.h"

#include "gpu/base/reserve.h"

#include <elf.h>

/* These came with CUDA 12.4, and nothing else needs them. */
static struct {
    CUresult (*cuModuleGetFunctionCount)(unsigned *, CUmodule);
    CUresult (*cuModuleEnumerateFunctions)(CUfunction *, unsigned, CUmodule);
    CUresult (*cuFuncGetName)(const char **, CUfunction);
    CUresult (*cuFuncGetParamInfo)(CUfunction, size_t, size_t *, size_t *);
} newer;

/* The driver is given no size, and would read past the end of a file that was cut short. */
static bool is_whole(const struct blob *image)
{
    Elf64_Ehdr elf;
    struct {
        uint32_t magic;
        uint16_t version, header_size;
        uint64_t size;
    } fat = {0};
    memcpy(&fat, image->bytes, MIN(sizeof fat, image->size));
    if (fat.magic == 0xba55ed50)
        return size_add(fat.header_size, fat.size) <= image->size;
    if (image->size < SELFMAG || memcmp(image->bytes, ELFMAG, SELFMAG) != 0)
        return true;
    if (image->size < sizeof elf)
        return false;
    memcpy(&elf, image->bytes, sizeof elf);
    return size_add(elf.e_shoff, (uint64_t)elf.e_shnum * elf.e_shentsize) <= image->size &&
           size_add(elf.e_phoff, (uint64_t)elf.e_phnum * elf.e_phentsize) <= image->size;
}

int cuda_load_module(const struct blob *image, CUmodule *module)
{
    if (!is_whole(image))
        return fail(EINVAL, "cannot load the module: the file is cut short");
    char words[512] = "";
    CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    void *values[] = {words, pointer_to(sizeof words)};
    if (CU(cuModuleLoadDataEx, module, image->bytes, COUNT(options), options, values) < 0)
        return fail(EINVAL, "cannot load the module: %s %s", error_text(), words);
    return 0;
}

static int list_kernel(CUfunction function, FILE *out)
{
    const char *name;
    TRY(cuda_check(newer.cuFuncGetName(&name, function), "cuFuncGetName"));
    fprintf(out, "%s ", name);
    /* The only way to count the parameters is to ask for one too many. */
    for (size_t i = 0, offset, size;; i++) {
        CUresult result = newer.cuFuncGetParamInfo(function, i, &offset, &size);
        if (result == CUDA_ERROR_INVALID_VALUE)
            break;
        TRY(cuda_check(result, "cuFuncGetParamInfo"));
        fprintf(out, "%s%zu bytes", i ? ", " : "", size);
    }
    fputc('\n', out);
    return 0;
}

static int list_kernels(CUmodule module, FILE *out)
{
    unsigned count;
    TRY(cuda_check(newer.cuModuleGetFunctionCount(&count, module), "cuModuleGetFunctionCount"));
    AUTO_FREE CUfunction *functions = NULL;
    TRY(host_allocate(count * sizeof(CUfunction), &functions));
    if (count > 0)
        TRY(cuda_check(newer.cuModuleEnumerateFunctions(functions, count, module),
                       "cuModuleEnumerateFunctions"));
    for (unsigned i = 0; i < count; i++)
        TRY(list_kernel(functions[i], out));
    return 0;
}

/* The context goes again at once, since it holds hundreds of megabytes of the device. */
int cuda_inspect(int index, const struct blob *image, const struct sources *sources, size_t *sizes, FILE *out)
{
    static const char *const names[] = {"cuModuleGetFunctionCount", "cuModuleEnumerateFunctions",
                                        "cuFuncGetName", "cuFuncGetParamInfo"};
    setenv("CUDA_MODULE_LOADING", "EAGER", 1);
    TRY(cuda_start());
    TRY(library_bind(driver_library, &newer, names, COUNT(names)));
    TRY(cuda_open(index));
    CUmodule module;
    int result = cuda_load_module(image, &module);
    if (result == 0)
        result = list_kernels(module, out);
    for (size_t i = 0; result == 0 && i < sources->variable_count; i++)
        if (CU(cuModuleGetGlobal, NULL, &sizes[i], module, sources->variables[i]) < 0)
            result = fail(ENOENT, "the module has no variable with the symbol \"%s\"", sources->variables[i]);
    cuda_close(index);
    return result;
}
