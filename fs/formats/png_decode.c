/* Reading PNG files. Programs write many things that the standard forbids and that lodepng would refuse, so
 * the chunks are walked here, and only what decides a pixel is checked: the header, the palette, the
 * transparency and the rows. lodepng undoes the filters and the interlacing, and converts the colours. */
#include "fs/formats/png.h"

#include "fs/formats/decoding.h"
#include "fs/formats/lodepng_glue.h"
#include "fs/formats/strided.h"
#include "gpu/base/reserve.h"

#include <ctype.h>
#include <endian.h>
#include <libdeflate.h>
#include <limits.h>
#define ZLIB_CONST
#include <zlib.h>

#define SIGNATURE_SIZE (sizeof PNG_SIGNATURE - 1)
#define FIELD_SIZE ((size_t)4) /* of a chunk's length, its type and its checksum */
#define PALETTE_MAX ((size_t)256)
/* Deflate cannot pack tighter than this. */
#define DEFLATE_RATIO_MAX 1032

/* Places in IHDR, after the width and the height. */
enum { DEPTH_AT = 8, COLOUR_AT, COMPRESSION_AT, FILTER_AT, INTERLACE_AT, IHDR_SIZE };

struct png_chunk {
    const unsigned char *type, *data; /* NULL before the first */
    size_t length;
    bool has_data, has_checksum; /* false where the file ends too soon */
};

struct png {
    const unsigned char *start, *end;
    struct png_chunk header;
    struct raster raster; /* as the pixels come out */
    uint64_t rows_size;   /* with the filters' bytes, and before compression */
    LodePNGColorMode mode;
    unsigned char palette[4 * PALETTE_MAX];
};

static uint32_t load_32(const unsigned char *bytes)
{
    uint32_t value;
    memcpy(&value, bytes, sizeof value);
    return be32toh(value);
}

static bool is(const struct png_chunk *chunk, const char *type)
{
    return chunk->type && memcmp(chunk->type, type, FIELD_SIZE) == 0;
}

/* Moves on to the next chunk, whose type at least is in the file. IEND is the last. */
static bool next_chunk(const struct png *png, struct png_chunk *chunk)
{
    if (chunk->type && (!chunk->has_checksum || is(chunk, "IEND")))
        return false;
    const unsigned char *at =
        chunk->type ? chunk->data + chunk->length + FIELD_SIZE : png->start + SIGNATURE_SIZE;
    size_t left = (size_t)(png->end - at);
    if (left < 2 * FIELD_SIZE)
        return false;
    left -= 2 * FIELD_SIZE;
    size_t length = load_32(at);
    *chunk = (struct png_chunk){at + FIELD_SIZE, at + 2 * FIELD_SIZE, length, length <= left,
                                length + FIELD_SIZE <= left};
    return true;
}

/* Whether the chunk was written with that type, and with the data that it has now. */
static bool checks_as(const struct png_chunk *chunk, const char *type)
{
    return chunk->has_checksum && libdeflate_crc32(libdeflate_crc32(0, type, FIELD_SIZE), chunk->data,
                                                   chunk->length) == load_32(chunk->data + chunk->length);
}

static int check_chunk(const struct png_chunk *chunk, const char *type)
{
    return checks_as(chunk, type) ? 0 : fail(EINVAL, "bad PNG: its %s chunk fails its checksum", type);
}

static int check(unsigned code)
{
    return code ? fail(EINVAL, "bad PNG: %s", lode.error_text(code)) : 0;
}

static void state_clear(LodePNGState *state)
{
    lode.state_cleanup(state);
}

/* A file for lodepng that has the header and nothing else. Palette indices pass as grey levels. */
struct outline {
    unsigned char bytes[PNG_HEADER_SIZE + 6 * FIELD_SIZE];
};

static struct outline outline_of(const struct png *png)
{
    static const char start[] = PNG_SIGNATURE "\0\0\0\15IHDR", end[] = "\0\0\0\0IDAT....\0\0\0\0IEND....";
    struct outline outline = {{0}};
    unsigned char *header = mempcpy(outline.bytes, start, sizeof start - 1);
    memcpy(header, png->header.data, IHDR_SIZE);
    memcpy(outline.bytes + PNG_HEADER_SIZE, end, sizeof end - 1);
    if (header[COLOUR_AT] == LCT_PALETTE && header[DEPTH_AT] <= 8)
        header[COLOUR_AT] = LCT_GREY;
    header[COMPRESSION_AT] = 0;
    header[INTERLACE_AT] = header[INTERLACE_AT] != 0;
    return outline;
}

static uint64_t size_of_rows(const struct png *png, uint64_t pixel_bits)
{
    static const struct pass {
        unsigned x, y, x_step, y_step;
    } plain[] = {{0, 0, 1, 1}, {0}}, adam7[] = {{0, 0, 8, 8}, {4, 0, 8, 8}, {0, 4, 4, 8}, {2, 0, 4, 4},
                                                {0, 2, 2, 4}, {1, 0, 2, 2}, {0, 1, 1, 2}, {0}};
    uint64_t size = 0;
    for (const struct pass *pass = png->header.data[INTERLACE_AT] ? adam7 : plain; pass->x_step; pass++)
        if (png->raster.width > pass->x && png->raster.height > pass->y)
            size += (1 + divide_up(divide_up(png->raster.width - pass->x, pass->x_step) * pixel_bits, 8)) *
                    divide_up(png->raster.height - pass->y, pass->y_step);
    return size;
}

static int parse_header(struct png *png)
{
    TRY(check_chunk(&png->header, "IHDR"));
    if (png->header.length < IHDR_SIZE)
        return fail(EINVAL, "bad PNG: its IHDR chunk is too short");
    struct outline outline = outline_of(png);
    AUTO(state_clear) LodePNGState state;
    lode.state_init(&state);
    state.decoder.ignore_crc = 1;
    TRY(check(
        lode.inspect(&png->raster.width, &png->raster.height, &state, outline.bytes, sizeof outline.bytes)));
    TRY(decoding_check_pixels(png->raster.width, png->raster.height));
    png->rows_size = size_of_rows(png, lode.get_bpp(&state.info_png.color));
    return 0;
}

/* Leaves `rows_size` 0 if the file ends before its header does. */
static int open_png(const unsigned char *bytes, size_t size, struct png *png)
{
    *png = (struct png){.start = bytes, .end = bytes + size};
    if (memcmp(bytes, PNG_SIGNATURE, MIN(size, SIGNATURE_SIZE)) != 0)
        return fail(EINVAL, "bad PNG: its signature is wrong, so it is another format or was damaged");
    for (struct png_chunk *chunk = &png->header; size >= SIGNATURE_SIZE && next_chunk(png, chunk);) {
        if (!is(chunk, "IHDR") && !islower(chunk->type[0]))
            return fail(EINVAL, "bad PNG: it does not start with an IHDR chunk");
        if (is(chunk, "IHDR") && chunk->has_checksum)
            return parse_header(png);
    }
    return 0;
}

/* What follows the last row is inflated only to reach the stream's checksum, and so is all if there are no
 * `rows`. */
static int inflate_chunk(const struct png *png, const struct png_chunk *chunk, z_stream *stream,
                         unsigned char *rows, bool *ended)
{
    unsigned char spare[16 * KIB];
    int code;
    if (chunk->has_checksum)
        TRY(check_chunk(chunk, "IDAT"));
    stream->next_in = chunk->data;
    stream->avail_in = (uInt)chunk->length;
    do {
        bool kept = rows && stream->total_out < png->rows_size;
        stream->next_out = kept ? rows + stream->total_out : spare;
        stream->avail_out = (uInt)(kept ? MIN(png->rows_size - stream->total_out, UINT_MAX) : sizeof spare);
        code = inflate(stream, Z_NO_FLUSH);
        stream->next_out = NULL;
        if (stream->total_out > 2 * png->rows_size + MIB)
            return fail(EINVAL, "bad PNG: it holds far more pixel data than its header describes");
    } while (code == Z_OK && stream->avail_out == 0);
    *ended = code == Z_STREAM_END;
    if (code == Z_MEM_ERROR)
        return fail(ENOMEM, "no host memory for the picture");
    if (code != Z_OK && code != Z_STREAM_END && code != Z_BUF_ERROR)
        return fail(EINVAL, "bad PNG: its pixels are damaged: %s", stream->msg ? stream->msg : zError(code));
    if (!chunk->has_checksum && !*ended)
        return fail(EINVAL, "bad PNG: it ends before the checksum of its pixels");
    return 0;
}

static int inflate_rows(const struct png *png, unsigned char *rows)
{
    AUTO(inflateEnd) z_stream stream = {0};
    bool ended = false;
    if (inflateInit(&stream) != Z_OK)
        return fail(ENOMEM, "no host memory for the picture");
    for (struct png_chunk chunk = {0}; !ended && next_chunk(png, &chunk);)
        if (is(&chunk, "IDAT") && chunk.has_data)
            TRY(inflate_chunk(png, &chunk, &stream, rows, &ended));
    if (stream.total_out < png->rows_size)
        return fail(EINVAL, "bad PNG: its rows end after %lu of their %" PRIu64 " bytes", stream.total_out,
                    png->rows_size);
    return 0;
}

/* libdeflate is several times as fast as zlib. But it takes only a whole stream of just the right length, and
 * does not say what is wrong with any other. */
static bool inflate_at_once(const struct png *png, unsigned char *rows)
{
    AUTO_FREE unsigned char *deflated = huge_pages((size_t)(png->end - png->start));
    size_t size = 0;
    for (struct png_chunk chunk = {0}; deflated && next_chunk(png, &chunk);) {
        if (!is(&chunk, "IDAT"))
            continue;
        if (!checks_as(&chunk, "IDAT"))
            return false;
        memcpy(deflated + size, chunk.data, chunk.length);
        size += chunk.length;
    }
    struct libdeflate_decompressor *inflater = must(libdeflate_alloc_decompressor());
    bool whole = deflated && libdeflate_zlib_decompress(inflater, deflated, size, rows, png->rows_size,
                                                        NULL) == LIBDEFLATE_SUCCESS;
    libdeflate_free_decompressor(inflater);
    return whole;
}

/* A file may do without IEND, if every row is there and good. */
static bool is_whole(const struct png *png)
{
    struct png_chunk last = {0};
    while (png->rows_size > 0 && next_chunk(png, &last))
        continue;
    return is(&last, "IEND") ||
           (last.type && (last.has_data || !is(&last, "IDAT")) && inflate_rows(png, NULL) == 0);
}

/* Where chunks repeat, the choice is Pillow's: the last transparency, and the last palette before the rows.
 */
static int find_colours(const struct png *png, struct png_chunk *palette, struct png_chunk *transparency)
{
    bool after_rows = false;
    for (struct png_chunk chunk = {0}; next_chunk(png, &chunk);) {
        if (is(&chunk, "IDAT"))
            after_rows = true;
        if (is(&chunk, "PLTE") && !(after_rows && palette->type))
            *palette = chunk;
        /* A tRNS chunk whose type was damaged must not pass for one that means nothing. */
        else if (is(&chunk, "tRNS") || (chunk.length <= PALETTE_MAX && checks_as(&chunk, "tRNS")))
            *transparency = chunk;
        else if (is(&chunk, "IHDR") && !after_rows &&
                 (!chunk.has_data || chunk.length < IHDR_SIZE ||
                  memcmp(chunk.data, png->header.data, IHDR_SIZE) != 0))
            return fail(EINVAL, "bad PNG: it has two IHDR chunks, which differ");
    }
    return 0;
}

/* An index past the end of the palette is black. */
static int read_palette(const struct png_chunk *palette, const struct png_chunk *alpha,
                        LodePNGColorMode *mode)
{
    if (palette->length < 3)
        return fail(EINVAL, "bad PNG: it has no palette (PLTE) for its pixels");
    TRY(check_chunk(palette, "PLTE"));
    for (size_t i = 0; i < PALETTE_MAX; i++) {
        if (i < palette->length / 3)
            memcpy(&mode->palette[4 * i], &palette->data[3 * i], 3);
        mode->palette[4 * i + 3] = i < alpha->length ? alpha->data[i] : UCHAR_MAX;
    }
    mode->palettesize = PALETTE_MAX;
    return 0;
}

static int read_colours(struct png *png)
{
    LodePNGColorMode *mode = &png->mode;
    struct png_chunk palette = {0}, transparency = {0};
    mode->palette = png->palette;
    mode->colortype = png->header.data[COLOUR_AT];
    mode->bitdepth = png->header.data[DEPTH_AT];
    TRY(find_colours(png, &palette, &transparency));
    if (mode->colortype == LCT_GREY_ALPHA || mode->colortype == LCT_RGBA)
        return 0;
    if (transparency.type)
        TRY(check_chunk(&transparency, "tRNS"));
    if (mode->colortype == LCT_PALETTE)
        return read_palette(&palette, &transparency, mode);
    if (!transparency.type)
        return 0;
    uint16_t key[3];
    size_t last = mode->colortype == LCT_RGB ? 2 : 0;
    if (transparency.length < (last + 1) * sizeof *key)
        return fail(EINVAL, "bad PNG: its tRNS chunk is too short to name a colour");
    memcpy(key, transparency.data, (last + 1) * sizeof *key);
    mode->key_defined = 1;
    mode->key_r = be16toh(key[0]);
    mode->key_g = be16toh(key[last / 2]);
    mode->key_b = be16toh(key[last]);
    return 0;
}

/* Stands in for lodepng's own inflation. lodepng frees the rows. */
static unsigned hand_over(unsigned char **rows, size_t *size, const unsigned char *deflated,
                          size_t deflated_size, const LodePNGDecompressSettings *settings)
{
    (void)deflated, (void)deflated_size;
    struct blob *inflated = (struct blob *)settings->custom_context;
    *rows = (unsigned char *)inflated->bytes;
    *size = inflated->size;
    *inflated = (struct blob){0};
    return 0;
}

/* Finds what the pixels are, once the whole file is there. */
static int read_raster(struct png *png)
{
    size_t size = (size_t)(png->end - png->start);
    if (!is_whole(png))
        return fail(ENODATA, "bad PNG: it is cut short");
    if (png->rows_size / DEFLATE_RATIO_MAX > size)
        return fail(EINVAL, "bad PNG: %zu bytes cannot hold the picture that its header claims", size);
    TRY(read_colours(png));
    png->raster.channels =
        (lode.is_greyscale_type(&png->mode) ? 1U : 3U) + (lode.can_have_alpha(&png->mode) != 0);
    png->raster.depth = MAX(png->mode.bitdepth, 8);
    return 0;
}

static int read_pixels(const struct png *png, const struct decoding *decoding, unsigned char *pixels)
{
    static const LodePNGColorType types[] = {LCT_GREY, LCT_GREY_ALPHA, LCT_RGB, LCT_RGBA};
    AUTO(blob_clear) struct blob rows = {huge_pages(png->rows_size), png->rows_size};
    if (!rows.bytes)
        return -ENOMEM;
    if (!inflate_at_once(png, (unsigned char *)rows.bytes))
        TRY(inflate_rows(png, (unsigned char *)rows.bytes));
    struct outline outline = outline_of(png);
    unsigned width, height;
    AUTO_FREE unsigned char *samples = NULL;
    AUTO(state_clear) LodePNGState state;
    lode.state_init(&state);
    state.decoder.ignore_crc = 1;
    state.decoder.color_convert = 0;
    state.decoder.zlibsettings.custom_zlib = hand_over;
    state.decoder.zlibsettings.custom_context = &rows;
    TRY(check(lode.decode(&samples, &width, &height, &state, outline.bytes, sizeof outline.bytes)));
    decoding_prepare(decoding, pixels, raster_row_size(png->raster) * height);
    LodePNGColorMode wanted = {.colortype = types[png->raster.channels - 1], .bitdepth = png->raster.depth};
    return check(lode.convert(pixels, samples, &wanted, &png->mode, width, height));
}

int decode_png(struct decoding *decoding)
{
    struct png png;
    TRY(open_png(decoding->bytes, decoding->size, &png));
    if (decoding->step == CHECK_START)
        return 0;
    TRY(read_raster(&png));
    struct shape shape = shape_of(2, (uint64_t[]){png.raster.width, png.raster.height});
    struct type type = {png.raster.depth == 8 ? U8 : U16, (uint8_t)png.raster.channels};
    struct form form = form_make(type, &shape, PITCHED);
    unsigned char *elements;
    TRY(decoding_add(decoding, &(struct part){.content.form = form}, &elements));
    if (!elements)
        return 0;
    TRY(read_pixels(&png, decoding, elements));
    if (type.scalar == U16)
        swap_bytes(U16, elements, form_bytes(&form));
    return 0;
}

int png_decode_rgba8(const struct blob *file, struct raster *raster, unsigned char **pixels)
{
    struct png png;
    TRY(open_png((const unsigned char *)file->bytes, file->size, &png));
    TRY(read_raster(&png));
    *raster = png.raster = (struct raster){png.raster.width, png.raster.height, 4, 8};
    TRY(host_allocate(raster_row_size(*raster) * raster->height, pixels));
    return read_pixels(&png, &(struct decoding){0}, *pixels);
}
