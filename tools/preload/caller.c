/* Naming a return address. dladdr() knows only what is exported, and nvcc's programs export nothing. */
#include "tools/preload/caller.h"

#include "tools/preload/ledger.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <fcntl.h>
#include <link.h>
#include <search.h>
#include <sys/mman.h>

#define FRAMES_MAX 16

/* The runtime may be linked into the program, with its own functions' names hidden. A sanitizer intercepts
 * backtrace(). */
#define CUDA_FILES "@(libgpufs-exec|libcuda|libcudart*).so*"
#define CUDA_FUNCTIONS "*interceptor_*|*cudart*|cudaMalloc*|cudaError cudaMalloc*|_Z?(L)+([0-9])cudaMalloc*"

struct caller {
    const void *address;
    char *file, *function;
    bool in_cuda;
};

struct image {
    const char *bytes;
    uint64_t size;
};

/* NULL if they lie past the end. */
static const void *items_at(struct image image, uint64_t offset, uint64_t count, uint64_t item_size)
{
    return size_add(offset, size_mul(count, item_size)) <= image.size ? image.bytes + offset : NULL;
}

static char *name_in_table(struct image image, const Elf64_Shdr *table, const Elf64_Shdr *names,
                           uint64_t offset)
{
    const Elf64_Sym *symbols = items_at(image, table->sh_offset, 1, table->sh_size);
    const char *text = items_at(image, names->sh_offset, 1, names->sh_size);
    for (size_t i = 0; symbols && text && i < table->sh_size / sizeof *symbols; i++) {
        const Elf64_Sym *symbol = &symbols[i];
        if (ELF64_ST_TYPE(symbol->st_info) == STT_FUNC && offset - symbol->st_value < symbol->st_size &&
            symbol->st_name < names->sh_size)
            return strndup(text + symbol->st_name, names->sh_size - symbol->st_name);
    }
    return NULL;
}

static char *name_in_file(const char *path, uint64_t offset)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    struct image image = {.size = (uint64_t)lseek(fd, 0, SEEK_END)};
    void *mapped = mmap(NULL, image.size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (mapped == MAP_FAILED)
        return NULL;
    image.bytes = mapped;
    const Elf64_Ehdr *header = items_at(image, 0, 1, sizeof *header);
    const Elf64_Shdr *sections =
        header ? items_at(image, header->e_shoff, header->e_shnum, sizeof *sections) : NULL;
    char *name = NULL;
    for (size_t i = 0; sections && !name && i < header->e_shnum; i++) {
        const Elf64_Shdr *table = &sections[i];
        if ((table->sh_type == SHT_SYMTAB || table->sh_type == SHT_DYNSYM) &&
            table->sh_link < header->e_shnum)
            name = name_in_table(image, table, &sections[table->sh_link], offset);
    }
    munmap(mapped, image.size);
    return name;
}

static void drop_parameters(char *name)
{
    char *at = strrchr(name, ')');
    for (int depth = 0; at && at > name; at--) {
        depth += (*at == ')') - (*at == '(');
        if (depth == 0) {
            *at = '\0';
            return;
        }
    }
}

/* Takes over the name. Loading C++'s library here could keep the program from loading a newer one. */
static char *demangle(char *name)
{
    void *library = strncmp(name, "_Z", 2) == 0 ? dlopen("libstdc++.so.6", RTLD_LAZY | RTLD_NOLOAD) : NULL;
    if (!library)
        return name;
    char *(*convert)(const char *, char *, size_t *, int *) = libc_dlsym()(library, "__cxa_demangle");
    char *plain = convert ? convert(name, NULL, NULL, NULL) : NULL;
    dlclose(library);
    if (!plain)
        return name;
    free(name);
    drop_parameters(plain);
    return plain;
}

static struct caller *describe(const void *address)
{
    Dl_info found = {.dli_fname = "?"};
    struct link_map *object = NULL;
    dladdr1(address, &found, (void **)&object, RTLD_DL_LINKMAP);
    struct caller *caller = NEW(struct caller);
    *caller = (struct caller){address, .file = copy_text(basename(found.dli_fname))};
    caller->in_cuda = matches(CUDA_FILES, caller->file);
    /* A return address may be the first of the next function. */
    uint64_t offset = address_of(address) - 1 - (object ? object->l_addr : 0);
    char *name = NULL;
    if (object && !caller->in_cuda)
        name = name_in_file(*object->l_name ? object->l_name : "/proc/self/exe", offset);
    caller->function = name ? demangle(name) : format("%s+%#" PRIx64, caller->file, offset);
    if (matches(CUDA_FUNCTIONS, caller->function))
        caller->in_cuda = true;
    return caller;
}

static int compare(const void *left, const void *right)
{
    uint64_t a = address_of(((const struct caller *)left)->address);
    uint64_t b = address_of(((const struct caller *)right)->address);
    return (a > b) - (a < b);
}

/* Threads that race each describe it. */
static const struct caller *caller_at(const void *address)
{
    static void *known;
    ledger_lock();
    struct caller **found = tfind(&(struct caller){.address = address}, &known, compare);
    struct caller *caller = found ? *found : NULL;
    ledger_unlock();
    if (caller)
        return caller;
    caller = describe(address);
    ledger_lock();
    must(tsearch(caller, &known, compare));
    ledger_unlock();
    return caller;
}

static const struct caller *caller_find(void)
{
    void *frames[FRAMES_MAX] = {0};
    int count = backtrace(frames, FRAMES_MAX), depth = 0;
    while (depth + 1 < count && caller_at(frames[depth])->in_cuda)
        depth++;
    return caller_at(frames[depth]);
}

const char *caller_name(void)
{
    return caller_find()->function;
}

bool caller_is_in(const char *files)
{
    return matches(files, caller_find()->file);
}
