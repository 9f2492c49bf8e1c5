/* Unpacking a TIFF's page, a strip or a tile at a time. */
#include "fs/formats/tiff_reading.h"
#include "gpu/base/reserve.h"

#include <endian.h>
#include <libdeflate.h>

/* A tile may overhang a small picture, but not by just any amount. */
#define OVERHANG_MAX (64 * MIB)

/* What unpacks each piece of a page: a strip or a tile, of one plane if the samples are stored apart. */
struct unpacking {
    const struct reading *reading;
    uint32_t width, height, samples; /* of a piece */
    uint64_t row_size;               /* of a piece, as stored */
    uint64_t room;                   /* in `bytes` */
    unsigned char *bytes;            /* for a piece */
    unsigned char *row;              /* room for a row of its elements */
    TIFFRGBAImage *colours;          /* if libtiff converts them */
    struct canvas canvas;
    size_t pixel_size;    /* of a piece's elements */
    uint64_t top, bottom; /* of the band */
};

/* The part of a piece that is in the picture. */
struct piece {
    uint32_t x, y, columns, rows;
    uint16_t plane;
};

static uint32_t index_of(TIFF *tiff, struct piece piece)
{
    if (TIFFIsTiled(tiff))
        return TIFFComputeTile(tiff, piece.x, piece.y, 0, piece.plane);
    return TIFFComputeStrip(tiff, piece.y, piece.plane);
}

/* Maps and slides leave out their empty pieces. */
static bool is_left_out(TIFF *tiff, struct piece piece)
{
    uint32_t index = index_of(tiff, piece);
    return TIFFGetStrileOffset(tiff, index) == 0 || TIFFGetStrileByteCount(tiff, index) == 0;
}

/* GDAL's value for no data, or else zero. */
static int read_nodata(TIFF *tiff, struct type type, unsigned char value[ELEMENT_MAX])
{
    uint32_t length = VALUE_TEXT_MAX;
    const char *stored = private_field(tiff, TIFFTAG_GDAL_NODATA, TIFF_ASCII, &length);
    /* Later releases of libtiff know the field. */
    const TIFFField *field = TIFFFindField(tiff, TIFFTAG_GDAL_NODATA, TIFF_ASCII);
    if (field && !TIFFFieldPassCount(field))
        TIFFGetField(tiff, TIFFTAG_GDAL_NODATA, &stored);
    AUTO_FREE char *text = format("%.*s", (int)MIN(length, INT_MAX), stored ?: "0");
    /* GDAL once wrote it in the user's locale. */
    char *comma = strchr(text, ',');
    if (comma)
        *comma = '.';
    if (element_parse(type, text, value) < 0)
        return fail(EINVAL, "bad TIFF: it leaves out pixels, and its GDAL_NODATA is a %s", error_text());
    return 0;
}

/* The colour of a pixel whose samples all have the value `level`. GDAL takes YCbCr as RGB. */
static void colour_of(const TIFFRGBAImage *colours, unsigned level, unsigned char rgb[3])
{
    const uint16_t *maps[] = {colours->redcmap, colours->greencmap, colours->bluecmap};
    for (size_t i = 0; i < COUNT(maps); i++)
        if (colours->photometric == PHOTOMETRIC_PALETTE)
            rgb[i] = level >> colours->bitspersample ? 0 : (unsigned char)maps[i][level];
        else if (colours->photometric == PHOTOMETRIC_SEPARATED)
            rgb[i] = (unsigned char)((UINT8_MAX - level) * (UINT8_MAX - level) / UINT8_MAX);
        else
            rgb[i] = (unsigned char)level;
}

static int fill_piece(const struct unpacking *unpacking, struct piece piece)
{
    const struct reading *reading = unpacking->reading;
    unsigned char value[ELEMENT_MAX];
    size_t size = unpacking->colours ? 3 : scalars[reading->scalar].size;
    TRY(read_nodata(reading->tiff, (struct type){(uint8_t)reading->scalar, 1}, value));
    if (unpacking->colours)
        colour_of(unpacking->colours, *value, value);
    for (size_t at = 0; at < piece.columns * unpacking->pixel_size; at += size)
        memcpy(unpacking->row + at, value, size);
    for (uint32_t row = 0; row < piece.rows; row++)
        canvas_draw(unpacking->canvas, piece.x, piece.y + row, piece.columns, unpacking->row,
                    unpacking->pixel_size, unpacking->pixel_size);
    return 0;
}

/* Without compression, libtiff would read on into whatever follows a piece that is short. */
static int check_length(TIFF *tiff, struct piece piece)
{
    uint64_t needed =
        TIFFIsTiled(tiff) ? TIFFVTileSize64(tiff, piece.rows) : TIFFVStripSize64(tiff, piece.rows);
    if (short_field(tiff, TIFFTAG_COMPRESSION) == COMPRESSION_NONE &&
        TIFFGetStrileByteCount(tiff, index_of(tiff, piece)) < needed)
        return fail(EINVAL, "bad TIFF: its pixels are cut short after row %u", piece.y);
    return 0;
}

/* libtiff takes a deflated piece that overflows for a padded one, and so passes many that are cut or damaged.
 * The piece is inflated again, unless the checksum at its end is that of the `size` bytes that libtiff gave.
 */
static int check_deflated(const struct unpacking *unpacking, struct piece piece, size_t size)
{
    TIFF *tiff = unpacking->reading->tiff;
    const struct decoding *file = unpacking->reading->file;
    uint16_t compression = short_field(tiff, TIFFTAG_COMPRESSION);
    if ((compression != COMPRESSION_ADOBE_DEFLATE && compression != COMPRESSION_DEFLATE) ||
        short_field(tiff, TIFFTAG_FILLORDER) != FILLORDER_MSB2LSB)
        return 0;
    uint64_t start = MIN(TIFFGetStrileOffset(tiff, index_of(tiff, piece)), file->size);
    uint64_t length = MIN(TIFFGetStrileByteCount(tiff, index_of(tiff, piece)), file->size - start);
    uint32_t checksum = htobe32(libdeflate_adler32(1, unpacking->bytes, size));
    if (length > sizeof checksum &&
        memcmp(file->bytes + start + length - sizeof checksum, &checksum, sizeof checksum) == 0)
        return 0;
    struct libdeflate_decompressor *inflater = must(libdeflate_alloc_decompressor());
    enum libdeflate_result result = libdeflate_zlib_decompress(inflater, file->bytes + start, length,
                                                               unpacking->bytes, unpacking->room, &size);
    libdeflate_free_decompressor(inflater);
    if (result != LIBDEFLATE_SUCCESS)
        return fail(EINVAL, "bad TIFF: its pixels are damaged or cut short after row %u", piece.y);
    return 0;
}

static int convert_piece(const struct unpacking *unpacking, struct piece piece)
{
    TIFF *tiff = unpacking->reading->tiff;
    unsigned planes = unpacking->reading->page.samples / unpacking->samples, left_out = 0;
    for (struct piece each = piece; each.plane < planes; each.plane++)
        if (is_left_out(tiff, each)) {
            left_out++;
        } else {
            TRY(check_length(tiff, each));
            TRY(check_deflated(unpacking, each, 0));
        }
    if (left_out == planes)
        return fill_piece(unpacking, piece);
    if (left_out > 0)
        return fail(EINVAL, "bad TIFF: some of its colours are left out after row %u", piece.y);
    uint32_t *pixels = (uint32_t *)unpacking->bytes;
    unpacking->colours->col_offset = (int)piece.x;
    unpacking->colours->row_offset = (int)piece.y;
    TRY(tiff_check(TIFFRGBAImageGet(unpacking->colours, pixels, piece.columns, piece.rows)));
    for (uint32_t row = 0; row < piece.rows; row++)
        canvas_draw(unpacking->canvas, piece.x, piece.y + row, piece.columns,
                    pixels + (size_t)row * piece.columns, unpacking->pixel_size, sizeof *pixels);
    return 0;
}

/* Samples that are not whole bytes start from the highest bit. */
static void widen(const unsigned char *from, unsigned bits, uint64_t count, unsigned char *to)
{
    for (uint32_t held = 0, have = 0; count > 0; count--) {
        for (; have < bits; have += 8)
            held = held << 8 | *from++;
        have -= bits;
        uint16_t value = (uint16_t)(held >> have & ((1U << bits) - 1));
        to = mempcpy(to, &value, divide_up(bits, 8));
    }
}

static int copy_piece(const struct unpacking *unpacking, struct piece piece)
{
    TIFF *tiff = unpacking->reading->tiff;
    if (is_left_out(tiff, piece))
        return fill_piece(unpacking, piece);
    TRY(check_length(tiff, piece));
    bool tiled = TIFFIsTiled(tiff);
    tmsize_t size = (tmsize_t)(unpacking->row_size * (tiled ? unpacking->height : piece.rows));
    tmsize_t got = tiled ? TIFFReadEncodedTile(tiff, index_of(tiff, piece), unpacking->bytes, size)
                         : TIFFReadEncodedStrip(tiff, index_of(tiff, piece), unpacking->bytes, size);
    TRY(tiff_check(got == size));
    unsigned bits = unpacking->reading->page.bits;
    for (uint32_t row = 0; row < piece.rows; row++) {
        const unsigned char *from = unpacking->bytes + row * unpacking->row_size;
        if (bits % 8) {
            widen(from, bits, (uint64_t)piece.columns * unpacking->samples, unpacking->row);
            from = unpacking->row;
        }
        canvas_draw(unpacking->canvas, piece.x, piece.y + row, piece.columns, from, unpacking->pixel_size,
                    unpacking->pixel_size);
    }
    return check_deflated(unpacking, piece, (size_t)size);
}

static int unpack_plane(const struct unpacking *unpacking, uint16_t plane)
{
    const struct page *page = &unpacking->reading->page;
    for (uint64_t y = unpacking->top; y < unpacking->bottom; y += unpacking->height) {
        canvas_prepare(unpacking->canvas, unpacking->reading->file, y,
                       MIN(unpacking->height, page->height - y));
        for (uint64_t x = 0; x < page->width; x += unpacking->width) {
            struct piece piece = {(uint32_t)x, (uint32_t)y, (uint32_t)MIN(unpacking->width, page->width - x),
                                  (uint32_t)MIN(unpacking->height, page->height - y), plane};
            if (unpacking->colours)
                TRY(convert_piece(unpacking, piece));
            else
                TRY(copy_piece(unpacking, piece));
        }
    }
    return 0;
}

/* Converted colours come as one plane. */
static int unpack_planes(struct unpacking *unpacking, unsigned char *elements)
{
    const struct reading *reading = unpacking->reading;
    const struct page *page = &reading->page;
    unsigned planes = reading->to_rgb ? 1 : page->samples / unpacking->samples;
    size_t size = scalars[reading->scalar].size;
    size_t plane_step = reading->keep_planes ? size * page->width * page->height : size;
    size_t pixel_step = reading->keep_planes ? size : size * reading->samples;
    unpacking->pixel_size = size * reading->samples / planes;
    tiff_listen(TIFF_PIXELS);
    for (unsigned plane = 0; plane < planes; plane++) {
        unpacking->canvas = canvas_of(elements + plane * plane_step, page->width, page->height, pixel_step,
                                      page->orientation);
        TRY(unpack_plane(unpacking, (uint16_t)plane));
    }
    return 0;
}

static int unpack_colours(struct unpacking unpacking, unsigned char *elements)
{
    char why[1024];
    TIFFRGBAImage colours;
    if (!TIFFRGBAImageBegin(&colours, unpacking.reading->tiff, 1, why))
        return fail(EINVAL, "bad TIFF: %s", why);
    /* libtiff mirrors but cannot turn, so it is asked for the rows as they are. */
    colours.req_orientation = unpacking.reading->page.orientation;
    unpacking.colours = &colours;
    int result = unpack_planes(&unpacking, elements);
    TIFFRGBAImageEnd(&colours);
    return result;
}

/* Where a band lies in the file as it is to be stored, in one piece; or 0. */
static uint64_t find_stored(const struct unpacking *unpacking)
{
    const struct reading *reading = unpacking->reading;
    TIFF *tiff = reading->tiff;
    if (!tiff_is_as_stored(reading) || unpacking->samples != reading->samples ||
        (TIFFIsByteSwapped(tiff) && reading->page.bits > 8))
        return 0;
    uint64_t start = TIFFGetStrileOffset(tiff, (uint32_t)(unpacking->top / unpacking->height)), end = start;
    for (uint64_t y = unpacking->top; y < unpacking->bottom; y += unpacking->height) {
        uint32_t strip = (uint32_t)(y / unpacking->height);
        uint64_t size = MIN(unpacking->height, reading->page.height - y) * unpacking->row_size;
        if (TIFFGetStrileOffset(tiff, strip) != end || TIFFGetStrileByteCount(tiff, strip) < size)
            return 0;
        end = size_add(end, size);
    }
    return end <= reading->file->size ? start : 0;
}

int tiff_unpack_band(const struct reading *reading, struct band band, unsigned char *elements)
{
    TIFF *tiff = reading->tiff;
    const struct page *page = &reading->page;
    struct unpacking unpacking = {.reading = reading,
                                  .width = page->width,
                                  .height = MIN(long_field(tiff, TIFFTAG_ROWSPERSTRIP), page->height),
                                  .samples = page->planar == PLANARCONFIG_SEPARATE ? 1 : page->samples};
    if (TIFFIsTiled(tiff)) {
        unpacking.width = long_field(tiff, TIFFTAG_TILEWIDTH);
        unpacking.height = long_field(tiff, TIFFTAG_TILELENGTH);
    }
    unpacking.row_size = divide_up((uint64_t)unpacking.width * unpacking.samples * page->bits, 8);
    uint64_t size = size_mul(unpacking.row_size, unpacking.height), element = scalars[reading->scalar].size;
    if (size == 0 || size > 2 * reading->page_values * element + OVERHANG_MAX)
        return fail(EFBIG, "bad TIFF: its tiles of %ux%u do not suit its size", unpacking.width,
                    unpacking.height);
    uint64_t down = divide_up(page->height, unpacking.height);
    unpacking.top = down * band.start / band.of * unpacking.height;
    unpacking.bottom = down * band.end / band.of * unpacking.height;
    if (unpacking.top == unpacking.bottom)
        return 0;
    uint64_t stored_at = find_stored(&unpacking);
    if (stored_at) {
        uint64_t rows = MIN(unpacking.bottom, page->height) - unpacking.top;
        decoding_copy(reading->file, elements + unpacking.top * unpacking.row_size, stored_at,
                      rows * unpacking.row_size);
        return 0;
    }
    unpacking.room = MAX(size, TIFFIsTiled(tiff) ? TIFFTileSize64(tiff) : TIFFStripSize64(tiff));
    if (reading->to_rgb)
        unpacking.room = MAX(unpacking.room, size_mul(sizeof(uint32_t) * unpacking.width, unpacking.height));
    AUTO_FREE unsigned char *bytes = NULL, *row = NULL;
    TRY(host_allocate(unpacking.room, &bytes));
    TRY(host_allocate((size_t)page->width * reading->samples * element, &row));
    unpacking.bytes = bytes;
    unpacking.row = row;
    return reading->to_rgb ? unpack_colours(unpacking, elements) : unpack_planes(&unpacking, elements);
}
