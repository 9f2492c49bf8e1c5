/* Writing TIFF files. With no compression and a strip for each page, all but the elements goes in a header,
 * and they stream from the buffer. libtiff could only write the whole file at once. */
#include "fs/formats/tiff.h"

#include <tiff.h>

#define CHANNELS_MAX 4
#define FIELDS_MAX 13

struct writing {
    FILE *out;
    unsigned word; /* the bytes of an offset: 4, or 8 in a BigTIFF */
    uint64_t width, height, pages, page_size;
    unsigned samples;
    uint16_t bits, format;
    char description[sizeof(struct shape_name) + 32];
};

struct field {
    uint16_t tag, type;
    uint64_t count, value;
};

static void put(FILE *out, uint64_t value, size_t size)
{
    fwrite_unlocked(&value, size, 1, out);
}

static uint64_t for_each_sample(const struct writing *writing, uint16_t value)
{
    return value * (UINT64_C(0x0001000100010001) >> 16 * (CHANNELS_MAX - writing->samples));
}

/* What does not fit in a field lies after the file's first two words: bits, formats, and the description. */
static size_t list_fields(const struct writing *writing, uint64_t offset, struct field fields[FIELDS_MAX])
{
    unsigned samples = writing->samples, aside = 2 * writing->word;
    uint16_t long_type = writing->word == 8 ? TIFF_LONG8 : TIFF_LONG;
    bool fit = samples * sizeof(uint16_t) <= writing->word;
    const struct field all[FIELDS_MAX] = {
        {TIFFTAG_IMAGEWIDTH, TIFF_LONG, 1, writing->width},
        {TIFFTAG_IMAGELENGTH, TIFF_LONG, 1, writing->height},
        {TIFFTAG_BITSPERSAMPLE, TIFF_SHORT, samples, fit ? for_each_sample(writing, writing->bits) : aside},
        {TIFFTAG_COMPRESSION, TIFF_SHORT, 1, COMPRESSION_NONE},
        {TIFFTAG_PHOTOMETRIC, TIFF_SHORT, 1, samples < 3 ? PHOTOMETRIC_MINISBLACK : PHOTOMETRIC_RGB},
        {TIFFTAG_IMAGEDESCRIPTION, TIFF_ASCII, strlen(writing->description) + 1, aside + 16},
        {TIFFTAG_STRIPOFFSETS, long_type, 1, offset},
        {TIFFTAG_SAMPLESPERPIXEL, TIFF_SHORT, 1, samples},
        {TIFFTAG_ROWSPERSTRIP, TIFF_LONG, 1, writing->height},
        {TIFFTAG_STRIPBYTECOUNTS, long_type, 1, writing->page_size},
        {TIFFTAG_PLANARCONFIG, TIFF_SHORT, 1, PLANARCONFIG_CONTIG},
        {TIFFTAG_EXTRASAMPLES, TIFF_SHORT, samples % 2 == 0, EXTRASAMPLE_UNASSALPHA},
        {TIFFTAG_SAMPLEFORMAT, TIFF_SHORT, samples,
         fit ? for_each_sample(writing, writing->format) : aside + 8},
    };
    size_t count = 0;
    for (const struct field *field = all; field < all + FIELDS_MAX; field++)
        if (field->count > 0)
            fields[count++] = *field;
    return count;
}

static void print_header(const struct writing *writing)
{
    FILE *out = writing->out;
    struct field fields[FIELDS_MAX];
    size_t word = writing->word, count = list_fields(writing, 0, fields), count_size = word == 8 ? 8 : 2;
    size_t description_size = round_up(strlen(writing->description) + 1, 2);
    uint64_t first = 2 * word + 16 + description_size, step = count_size + count * (4 + 2 * word) + word;
    fwrite(word == 8 ? "II+\0\10\0\0\0" : "II*\0", 1, word, out);
    put(out, first, word);
    put(out, for_each_sample(writing, writing->bits), 8);
    put(out, for_each_sample(writing, writing->format), 8);
    fwrite(writing->description, 1, description_size, out);
    for (uint64_t page = 0; page < writing->pages; page++) {
        list_fields(writing, first + writing->pages * step + page * writing->page_size, fields);
        put(out, count, count_size);
        for (const struct field *field = fields; field < fields + count; field++) {
            put(out, field->tag, 2);
            put(out, field->type, 2);
            put(out, field->count, word);
            put(out, field->value, word);
        }
        put(out, page + 1 < writing->pages ? first + (page + 1) * step : 0, word);
    }
}

static uint16_t format_of(enum family family)
{
    switch (family) {
    case SIGNED:
        return SAMPLEFORMAT_INT;
    case FLOATING:
        return SAMPLEFORMAT_IEEEFP;
    case COMPLEX:
        return SAMPLEFORMAT_COMPLEXIEEEFP;
    default:
        return SAMPLEFORMAT_UINT;
    }
}

int tiff_describe(struct manifest *manifest)
{
    struct part *part = manifest->parts;
    const struct form *form = &part->content.form;
    TRY(type_check_unpacked(form->type, "a TIFF"));
    const struct scalar_facts *scalar = part_widen(part);
    if (part->size == 0)
        return fail(EINVAL, "an empty buffer has no picture");
    const uint64_t *size = form->shape.size;
    bool colour = form->type.channels == 1 && form->shape.axes == 3 && (size[0] == 3 || size[0] == 4);
    struct writing writing = {.width = size[colour],
                              .height = size[colour + 1],
                              .samples = colour ? (unsigned)size[0] : form->type.channels,
                              .bits = (uint16_t)(8 * scalar->size),
                              .format = format_of(scalar->family)};
    writing.page_size = writing.width * writing.height * writing.samples * scalar->size;
    writing.pages = part->size / writing.page_size;
    if (writing.pages > TIFF_PAGES_MAX || MAX(writing.width, writing.height) > INT32_MAX)
        return fail(EFBIG, "a TIFF is limited to %d pages, and to 2^31 pixels a side: use .npy",
                    TIFF_PAGES_MAX);
    /* tifffile's way to tell of axes that the pages do not. */
    snprintf(writing.description, sizeof writing.description, "{\"shape\": [%s]}", part_shape(part).text);
    writing.word = part->size + (writing.pages + 1) * KIB > UINT32_MAX ? 8 : 4;
    writing.out = blob_open(&manifest->header);
    print_header(&writing);
    TRY(blob_close(writing.out));
    part->offset = manifest->header.size;
    manifest->size = part->offset + part->size;
    return 0;
}
