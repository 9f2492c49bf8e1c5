/* Reading PNG files. */
#include "fs/formats/png.h"

#include "fs/formats/lodepng_glue.h"

#include <endian.h>

#define CHUNK_FRAME 12
/* Deflate cannot pack tighter than this. */
#define DEFLATE_RATIO_MAX 1032
#define ANCILLARY_MAX (64 * MIB)

static int check(unsigned code)
{
    return code ? fail(EINVAL, "bad PNG: %s", lode.error_text(code)) : 0;
}

/* Returns how many bytes the pixels take before compression. */
static int64_t inspect(const void *bytes, size_t size)
{
    LodePNGState state;
    unsigned width = 0, height = 0;
    lode.state_init(&state);
    int result = check(lode.inspect(&width, &height, &state, bytes, size));
    uint64_t bits = result < 0 ? 0 : lode.get_bpp(&state.info_png.color);
    lode.state_cleanup(&state);
    TRY(result);
    if ((uint64_t)width * height > PICTURE_PIXELS_MAX)
        return fail(EFBIG, "the picture claims %ux%u pixels, over the limit of %" PRIu64, width, height,
                    PICTURE_PIXELS_MAX);
    return (int64_t)((divide_up(width * bits, 8) + 1) * height);
}

int64_t png_check_start(const void *bytes, size_t size)
{
    if (memcmp(bytes, PNG_SIGNATURE, MIN(size, strlen(PNG_SIGNATURE))) != 0)
        return fail(EINVAL, "bad PNG: its signature is wrong, so it is another format or was damaged");
    int64_t raw = size < PNG_HEADER_SIZE ? 0 : inspect(bytes, size);
    return raw < 0 ? raw : 2 * raw + (int64_t)ANCILLARY_MAX;
}

bool png_is_whole(const void *bytes, size_t size)
{
    const char *file = bytes;
    for (size_t at = strlen(PNG_SIGNATURE); at + CHUNK_FRAME <= size;) {
        uint32_t length;
        memcpy(&length, file + at, sizeof length);
        if (memcmp(file + at + sizeof length, "IEND", 4) == 0)
            return true;
        at += CHUNK_FRAME + (size_t)be32toh(length);
    }
    return false;
}

static int convert(LodePNGColorMode *from, LodePNGColorType type, const struct raster *raster,
                   unsigned char **pixels)
{
    if (from->colortype == type && from->bitdepth == raster->depth)
        return 0;
    LodePNGColorMode to = {.colortype = type, .bitdepth = raster->depth};
    unsigned char *converted =
        malloc((size_t)raster->width * raster->height * raster->channels * raster->depth / 8);
    int result = converted ? check(lode.convert(converted, *pixels, &to, from, raster->width, raster->height))
                           : fail(ENOMEM, "no host memory for the picture");
    free(*pixels);
    *pixels = converted;
    return result;
}

static int decode(const void *bytes, size_t size, bool rgba8, struct raster *raster, unsigned char **pixels)
{
    static const LodePNGColorType types[] = {LCT_GREY, LCT_GREY_ALPHA, LCT_RGB, LCT_RGBA};
    int64_t raw = inspect(bytes, size);
    if (raw < 0)
        return (int)raw;
    if ((uint64_t)raw / DEFLATE_RATIO_MAX > size)
        return fail(EINVAL, "bad PNG: %zu bytes cannot hold the picture that its header claims", size);
    LodePNGState state;
    lode.state_init(&state);
    state.decoder.color_convert = 0;
    state.decoder.read_text_chunks = 0;
    state.decoder.zlibsettings.max_output_size = 2 * (size_t)raw + MIB;
    *pixels = NULL;
    int result = check(lode.decode(pixels, &raster->width, &raster->height, &state, bytes, size));
    if (result == 0) {
        LodePNGColorMode *mode = &state.info_png.color;
        raster->channels =
            rgba8 ? 4 : (lode.is_greyscale_type(mode) ? 1U : 3U) + (lode.can_have_alpha(mode) != 0);
        raster->depth = rgba8 ? 8 : MAX(mode->bitdepth, 8);
        result = convert(mode, types[raster->channels - 1], raster, pixels);
    }
    lode.state_cleanup(&state);
    if (result < 0) {
        free(*pixels);
        *pixels = NULL;
    }
    return result;
}

int png_decode(const void *bytes, size_t size, struct raster *raster, unsigned char **pixels)
{
    TRY(decode(bytes, size, false, raster, pixels));
    size_t count = raster->depth == 16 ? (size_t)raster->width * raster->height * raster->channels : 0;
    for (uint16_t *sample = (uint16_t *)*pixels; count > 0; count--, sample++)
        *sample = be16toh(*sample);
    return 0;
}

int png_decode_rgba8(const void *bytes, size_t size, unsigned char **pixels, unsigned *width,
                     unsigned *height)
{
    struct raster raster;
    TRY(decode(bytes, size, true, &raster, pixels));
    *width = raster.width;
    *height = raster.height;
    return 0;
}
