/* The decoder's process. */
#include "fs/transfer/decoder.h"

#include "gpu/worker/self.h"

#include <sys/mman.h>
#include <unistd.h>

/* No decoder needs more of its own than a few times the file and its elements, and this. */
#define SPARE_MEMORY (256 * MIB)

static decoder *const decoders[] = {[IMPORT_PNG] = decode_png,
                                    [IMPORT_TIFF] = decode_tiff,
                                    [IMPORT_JPEG] = decode_jpeg,
                                    [IMPORT_NPZ] = decode_npz,
                                    [IMPORT_TEXT] = decode_text};

static int list(const struct decode_request *request, struct decoding *decoding, int answer)
{
    AUTO(entries_clear) struct entries parts = {0};
    decoding->list = &parts;
    TRY(decoders[request->kind](decoding));
    return write_all(answer, parts.bytes, parts.size);
}

static int unpack(const struct decode_request *request, struct decoding *decoding, int answer)
{
    size_t size = MAX(request->unpacked, 1);
    void *elements = ftruncate(answer, (off_t)size) < 0
                         ? MAP_FAILED
                         : mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, answer, 0);
    if (elements == MAP_FAILED)
        return fail(ENOMEM, "no host memory for the %zu bytes that the file unpacks to", size);
    decoding->next = elements;
    decoding->room = request->unpacked;
    int result = decoders[request->kind](decoding);
    munmap(elements, size);
    return result;
}

static int decode(const void *message, int file, int answer)
{
    const struct decode_request *request = message;
    void *bytes = mmap(NULL, request->size, PROT_READ, MAP_SHARED, file, 0);
    if (bytes == MAP_FAILED)
        return fail(ENOMEM, "no host memory for the file");
    limit_memory(8 * (request->size + request->unpacked) + SPARE_MEMORY);
    struct decoding decoding = {.step = request->step, .bytes = bytes, .size = request->size};
    int result = (request->step == UNPACK_PARTS ? unpack : list)(request, &decoding, answer);
    munmap(bytes, request->size);
    return result;
}

int serve_decodes(void)
{
    return serve_as_clerk(decode);
}
