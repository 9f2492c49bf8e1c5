/* paint_pixel() works out every sample afresh, which suits a GPU. Here a logarithm is taken once for each
 * value, and a picture with few levels looks its pixels up. */
#include "fs/formats/paint.h"

#define RUN 512 /* of pixels */
#define CHANNELS_MAX 4
#define TOP_LEVEL 255
#define NAN_LEVEL (TOP_LEVEL + 1)

struct palette {
    unsigned char pixels[NAN_LEVEL + 1][2 * CHANNELS_MAX];
};

static unsigned pixel_size(const struct paint *paint)
{
    return paint->channels * paint->depth / 8U;
}

static void mix_palette(const struct picture *picture, struct palette *palette)
{
    struct paint paint = picture->paint;
    paint.range = (struct range){0, TOP_LEVEL, false};
    paint.invert = false;
    for (int level = 0; level <= NAN_LEVEL; level++)
        paint_pixel(&paint, picture->map, (double[CHANNELS_MAX]){level == NAN_LEVEL ? (double)NAN : level},
                    palette->pixels[level]);
}

static inline void look_up(struct paint paint, const struct palette *palette, const double *values,
                           size_t count, size_t size, unsigned char *pixels)
{
    for (size_t i = 0; i < count; i++) {
        double level = range_level(&paint.range, values[i]);
        int index = (int)rint((paint.invert ? 1 - level : level) * TOP_LEVEL);
        memcpy(pixels + i * size, palette->pixels[isnan(values[i]) ? NAN_LEVEL : index], size);
    }
}

/* The usual sizes get loops of their own. */
__attribute__((flatten)) static void look_up_run(const struct paint *paint, const struct palette *palette,
                                                 const double *values, size_t count, unsigned char *pixels)
{
    if (pixel_size(paint) == 1)
        look_up(*paint, palette, values, count, 1, pixels);
    else if (pixel_size(paint) == 3)
        look_up(*paint, palette, values, count, 3, pixels);
    else
        look_up(*paint, palette, values, count, pixel_size(paint), pixels);
}

/* What has no logarithm is below every range. */
static void take_logarithms(double *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        values[i] = values[i] <= 0 ? -INFINITY : log(values[i]);
}

void paint_pixels(const struct picture *picture, const char *elements, size_t count, unsigned char *pixels)
{
    struct type type = picture->plane->form.type;
    struct paint paint = picture->paint;
    bool logarithms = paint.range.log && log(paint.range.high) > log(paint.range.low);
    if (logarithms)
        paint.range = (struct range){log(paint.range.low), log(paint.range.high), false};
    struct palette palette;
    bool has_palette = paint.values == 1 && (paint.depth == 8 || picture->map);
    if (has_palette)
        mix_palette(picture, &palette);
    double values[RUN * CHANNELS_MAX];
    for (size_t done = 0, run; done < count; done += run, pixels += run * pixel_size(&paint)) {
        run = MIN(count - done, RUN);
        scalars_load(type.scalar, elements + done * type_size(type), run * paint.values, values);
        if (logarithms)
            take_logarithms(values, run * paint.values);
        if (has_palette)
            look_up_run(&paint, &palette, values, run, pixels);
        else
            for (size_t i = 0; i < run; i++)
                paint_pixel(&paint, picture->map, values + i * paint.values, pixels + i * pixel_size(&paint));
    }
}
