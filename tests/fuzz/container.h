/* What the targets for .npy and .safetensors share. */
#pragma once

#include "common/names.h"
#include "fs/formats/manifest.h"
#include "tests/fuzz/fuzz.h"

#include <limits.h>

typedef int64_t container_parser(const char *, size_t, struct manifest *);

static inline void check_parts(const struct manifest *manifest)
{
    for (const struct part *part = NULL; (part = manifest_next(manifest, part));) {
        size_t i = (size_t)(part - manifest->parts);
        uint64_t next = i + 1 < manifest->count ? part[1].offset : manifest->size;
        assert(part->size == form_bytes(&part->content.form) && size_add(part->offset, part->size) == next);
        assert(i == 0 || (*part->name && !strchr(part->name, '/') && strlen(part->name) <= NAME_MAX &&
                          !name_is_reserved(part->name)));
        for (size_t j = 1; j < i; j++)
            assert(manifest->parts[j].name && strcmp(part->name, manifest->parts[j].name) != 0);
    }
}

/* The parts of a header that is accepted lie end to end, and get a header that is accepted too. */
static inline void fuzz_container(const uint8_t *data, size_t size, container_parser *parse,
                                  int (*describe)(struct manifest *))
{
    struct manifest manifest = {0}, again = {0};
    int64_t result;
    if (ACCEPTED(result = parse((const char *)data, size, &manifest)))
        assert(result == 0 || (uint64_t)result > size);
    if (result == 0)
        check_parts(&manifest);
    if (result == 0 && manifest.size < BYTES_MAX) {
        manifest.size = 0;
        assert(describe(&manifest) == 0 && parse(manifest.header.bytes, manifest.header.size, &again) == 0);
        assert(again.size == manifest.size && again.count == manifest.count);
    }
    manifest_clear(&manifest);
    manifest_clear(&again);
}

/* Parses the input as a whole file, and then as a header's text, behind `magic` and its true length: a fuzzer
 * seldom changes the two together. */
static inline void fuzz_file_and_text(const uint8_t *data, size_t size, const char *magic, size_t magic_size,
                                      size_t length_size, container_parser *parse,
                                      int (*describe)(struct manifest *))
{
    fuzz_container(data, size, parse, describe);
    uint8_t *file = must(malloc(magic_size + length_size + size));
    memcpy(file, magic, magic_size);
    memcpy(file + magic_size, &size, length_size);
    memcpy(file + magic_size + length_size, data, size);
    fuzz_container(file, magic_size + length_size + size, parse, describe);
    free(file);
}
