/* The decoder's process. */
#include "fs/transfer/decoder.h"

#include "gpu/base/pages.h"
#include "gpu/worker/self.h"

#include <sys/mman.h>
#include <unistd.h>

/* No decoder needs more of its own than a few times the file and its elements, and this. */
#define SPARE_MEMORY (256 * MIB)

static decoder *const *decoders;

static int list(decoder *decode, struct decoding *decoding, int answer)
{
    AUTO(entries_clear) struct entries parts = {0};
    decoding->list = &parts;
    TRY(decode(decoding));
    return write_all(answer, parts.bytes, parts.size);
}

static int unpack(decoder *decode, struct decoding *decoding, int answer)
{
    size_t room = decoding->room, size = pages_room(MAX(room, 1));
    unsigned char *elements = ftruncate(answer, (off_t)size) < 0 ? NULL : pages_map(answer, 0, size);
    if (!elements)
        return fail(ENOMEM, "no host memory for the %zu bytes that the file unpacks to", room);
    decoding->elements = decoding->next = elements;
    decoding->has_huge_pages = size >= HUGE_PAGE;
    int result = decode(decoding);
    munmap(elements, size);
    return result;
}

int decode_into(decoder *decode, struct decoding *decoding, int answer)
{
    return (decoding->step == UNPACK_PARTS ? unpack : list)(decode, decoding, answer);
}

static int answer_request(const void *message, int file, int answer)
{
    const struct decode_request *request = message;
    void *bytes = mmap(NULL, request->size, PROT_READ, MAP_SHARED, file, 0);
    if (bytes == MAP_FAILED)
        return fail(ENOMEM, "no host memory for the file");
    limit_memory(8 * (request->size + request->unpacked) + SPARE_MEMORY);
    struct postscript postscript = {0};
    struct decoding decoding = {.postscript = &postscript,
                                .step = request->step,
                                .bytes = bytes,
                                .size = request->size,
                                .room = request->unpacked,
                                .serial = request->serial};
    int result = decode_into(decoders[request->kind], &decoding, answer);
    munmap(bytes, request->size);
    if (result < 0 || request->step != UNPACK_PARTS)
        return result;
    memcpy(postscript.warning, decoding.warning, sizeof postscript.warning);
    if (pwrite(answer, &postscript, sizeof postscript, (off_t)request->unpacked) != sizeof postscript)
        return fail(ENOMEM, "no host memory for the answer");
    return 0;
}

int serve_decodes_by(decoder *const by_kind[])
{
    decoders = by_kind;
    return serve_as_clerk(answer_request);
}
