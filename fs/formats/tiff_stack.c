/* The type and shape of a TIFF. Samples keep their values and their type, and pages are stacked. */
#include "fs/formats/tiff.h"
#include "fs/formats/tiff_reading.h"
#include "gpu/shape/slice.h"

#include <jansson.h>

#define PADDING_MAX 15
#define METAMORPH_PLANES_TAG 33629 /* has a value for each plane */

/* Sizes in NumPy's order, with the samples among them. */
struct axes {
    unsigned count;
    uint64_t size[AXES_MAX + 1];
};

static struct page page_of(TIFF *tiff)
{
    return (struct page){long_field(tiff, TIFFTAG_IMAGEWIDTH),       long_field(tiff, TIFFTAG_IMAGELENGTH),
                         short_field(tiff, TIFFTAG_SAMPLESPERPIXEL), short_field(tiff, TIFFTAG_BITSPERSAMPLE),
                         short_field(tiff, TIFFTAG_SAMPLEFORMAT),    short_field(tiff, TIFFTAG_PHOTOMETRIC),
                         short_field(tiff, TIFFTAG_PLANARCONFIG),    short_field(tiff, TIFFTAG_ORIENTATION)};
}

static const char *description_of(TIFF *tiff)
{
    const char *description;
    return TIFFGetField(tiff, TIFFTAG_IMAGEDESCRIPTION, &description) ? description : "";
}

int tiff_find_page(TIFF *tiff, bool after_this)
{
    while (after_this || long_field(tiff, TIFFTAG_SUBFILETYPE) & (FILETYPE_REDUCEDIMAGE | FILETYPE_MASK)) {
        if (TIFFLastDirectory(tiff))
            return 0;
        if (TIFFCurrentDirectory(tiff) + 1U >= TIFF_PAGES_MAX)
            return fail(EFBIG, "a TIFF is limited to %d pages", TIFF_PAGES_MAX);
        tiff_listen(TIFF_FIELDS);
        TRY(tiff_check(TIFFReadDirectory(tiff)));
        after_this = false;
    }
    return 1;
}

static enum family family_of(const struct reading *reading)
{
    switch (reading->page.format) {
    case SAMPLEFORMAT_INT:
        return SIGNED;
    case SAMPLEFORMAT_IEEEFP:
        return FLOATING;
    case SAMPLEFORMAT_COMPLEXIEEEFP:
        return COMPLEX;
    default:
        return reading->page.bits == 1 && !reading->to_rgb ? BOOLEAN : UNSIGNED;
    }
}

static int choose_scalar(struct reading *reading, bool from_imagej)
{
    const struct page *page = &reading->page;
    char why[1024];
    uint16_t extra_samples = 0, *kinds;
    TIFFGetField(reading->tiff, TIFFTAG_EXTRASAMPLES, &extra_samples, &kinds);
    /* ImageJ's palettes are ways to show measurements, and RGB has no room for extra samples. */
    bool is_colour = (page->photometric == PHOTOMETRIC_PALETTE && !from_imagej) ||
                     page->photometric == PHOTOMETRIC_YCBCR || page->photometric == PHOTOMETRIC_SEPARATED;
    reading->to_rgb =
        is_colour && extra_samples == 0 && page->bits <= 8 && TIFFRGBAImageOK(reading->tiff, why);
    reading->samples = reading->to_rgb ? 3 : page->samples;
    enum family family = family_of(reading);
    bool widens = (family == UNSIGNED || family == BOOLEAN) && page->bits < 16;
    bool usable = page->format != SAMPLEFORMAT_COMPLEXINT &&
                  (reading->to_rgb || page->photometric != PHOTOMETRIC_YCBCR);
    for (unsigned scalar = 0; usable && scalar <= C128; scalar++)
        if (scalars[scalar].family == family &&
            8 * scalars[scalar].size == (widens ? round_up(page->bits, 8) : page->bits)) {
            reading->scalar = scalar;
            return 0;
        }
    return fail(EINVAL,
                "a TIFF of %u bits, sample format %u and photometric %u has no type in gpufs: convert it to "
                "integers or floats of 8, 16, 32 or 64 bits",
                page->bits, page->format, page->photometric);
}

static void add_axis(struct axes *axes, uint64_t size)
{
    assert(axes->count < COUNT(axes->size));
    axes->size[axes->count++] = size;
}

static uint64_t count_values(const struct axes *axes)
{
    uint64_t count = 1;
    for (unsigned axis = 0; axis < axes->count; axis++)
        count = size_mul(count, axes->size[axis]);
    return count;
}

static void add_page_axes(const struct reading *reading, struct axes *axes)
{
    const struct page *page = &reading->page;
    bool turns = orientation_transposes(page->orientation);
    if (reading->keep_planes)
        add_axis(axes, reading->samples);
    add_axis(axes, turns ? page->width : page->height);
    add_axis(axes, turns ? page->height : page->width);
    if (reading->samples > 1 && !reading->keep_planes)
        add_axis(axes, reading->samples);
}

/* From a line such as "slices=20". */
static void add_imagej_axis(struct axes *axes, const char *description, const char *key)
{
    const char *line = strstr(description, key), *number = line ? line + strlen(key) : "";
    uint64_t size = 0;
    if (scan_count(&number, &size) && size > 1)
        add_axis(axes, size);
}

/* Those that come before a page's own, as ImageJ or MetaMorph states them. */
static struct axes outer_axes(TIFF *tiff, bool from_imagej)
{
    struct axes axes = {0};
    uint32_t planes = 0;
    if (from_imagej) {
        add_imagej_axis(&axes, description_of(tiff), "\nframes=");
        add_imagej_axis(&axes, description_of(tiff), "\nslices=");
        add_imagej_axis(&axes, description_of(tiff), "\nchannels=");
        if (axes.count == 0)
            add_imagej_axis(&axes, description_of(tiff), "\nimages=");
    } else if (private_field(tiff, METAMORPH_PLANES_TAG, TIFF_RATIONAL, &planes) && planes > 1) {
        add_axis(&axes, planes);
    }
    return axes;
}

/* JSON such as {"shape": [2, 3, 480, 640]}, with which tifffile starts each series. */
static bool tifffile_axes(TIFF *tiff, struct axes *axes)
{
    json_t *root = json_loads(description_of(tiff), 0, NULL), *shape = json_object_get(root, "shape");
    bool stated = json_is_array(shape) && json_array_size(shape) <= COUNT(axes->size);
    *axes = (struct axes){0};
    for (size_t i = 0; stated && i < json_array_size(shape); i++)
        add_axis(axes, (uint64_t)json_integer_value(json_array_get(shape, i)));
    json_decref(root);
    return stated;
}

/* An editor that turns a picture may keep its description. Axes of one make no difference. */
static bool ends_in_page(struct axes stated, const struct reading *reading)
{
    struct axes page = {0};
    add_page_axes(reading, &page);
    while (page.count > 0) {
        uint64_t size = page.size[--page.count];
        if (size == 1)
            continue;
        while (stated.count > 0 && stated.size[stated.count - 1] == 1)
            stated.count--;
        if (stated.count == 0 || stated.size[--stated.count] != size)
            return false;
    }
    return true;
}

/* The axes that the first page states for the whole file, or else its own. */
static struct axes stated_axes(struct reading *reading, bool from_imagej)
{
    const struct page *page = &reading->page;
    struct axes axes;
    reading->keep_planes = !reading->to_rgb && page->planar == PLANARCONFIG_SEPARATE && page->samples > 1;
    if (tifffile_axes(reading->tiff, &axes) && ends_in_page(axes, reading))
        return axes;
    if (page->photometric == PHOTOMETRIC_RGB)
        reading->keep_planes = false;
    axes = outer_axes(reading->tiff, from_imagej);
    add_page_axes(reading, &axes);
    return axes;
}

/* OME's XML has an element Pixels for each series of a set of files. One that lies in other files names only
 * those, by their UUIDs, and the root's attribute has this file's. */
static uint64_t count_ome_series(const char *xml)
{
    char own[128] = "";
    const char *root = strstr(xml, "<OME") ?: strstr(xml, ":OME");
    if (!root)
        return 0;
    const char *uuid = strstr(root, "UUID=");
    if (uuid)
        sscanf(uuid, "UUID=%*c%127[^\"']", own);
    uint64_t count = 0;
    for (const char *at = strstr(root, "DimensionOrder="), *next; at; at = next) {
        next = strstr(at + 1, "DimensionOrder=");
        size_t length = next ? (size_t)(next - at) : strlen(at);
        if (!memmem(at, length, "UUID>", strlen("UUID>")) || memmem(at, length, own, strlen(own)))
            count++;
    }
    return count;
}

bool tiff_is_as_stored(const struct reading *reading)
{
    const struct page *page = &reading->page;
    return !reading->to_rgb && page->bits % 8 == 0 && page->orientation == ORIENTATION_TOPLEFT &&
           (page->planar == PLANARCONFIG_CONTIG || page->samples == 1 || reading->keep_planes) &&
           short_field(reading->tiff, TIFFTAG_COMPRESSION) == COMPRESSION_NONE &&
           short_field(reading->tiff, TIFFTAG_FILLORDER) == FILLORDER_MSB2LSB && !TIFFIsTiled(reading->tiff);
}

/* Past 4 GiB, ImageJ writes a directory for the first page alone, and the others follow that page's pixels. A
 * description may also have been left in one page that was taken from a stack. After such a page's pixels
 * comes its directory, or no more than padding. */
static uint64_t find_run(const struct reading *reading, uint64_t values)
{
    const struct page *page = &reading->page;
    uint64_t at = TIFFGetStrileOffset(reading->tiff, 0);
    if (!tiff_is_as_stored(reading))
        return 0;
    uint64_t directory = TIFFCurrentDirOffset(reading->tiff), value_size = page->bits / 8U;
    if (directory > at)
        return size_add(at, size_mul(values, value_size)) <= directory ? at : 0;
    return size_add(at, reading->page_values * value_size + PADDING_MAX) < reading->file->size ? at : 0;
}

static void add_page(struct reading *reading, uint64_t place)
{
    *APPEND(reading->places, reading->pages) = place;
}

/* For a page after the first, which is the file's page `number`. */
static int check_alike(const struct reading *reading, uint64_t number)
{
    struct page page = page_of(reading->tiff);
    const struct page *first = &reading->page;
    if (memcmp(&page, first, sizeof page) == 0)
        return 0;
    return fail(EINVAL,
                "the pages of a stack must be alike, but the first is %ux%u with %u samples of %u bits, and "
                "page [%" PRIu64
                "] is %ux%u with %u of %u, or is stored in another way: take one at a time, as "
                "in `gpufs import 'FILE[%" PRIu64 "]' NAME`",
                first->width, first->height, first->samples, first->bits, number, page.width, page.height,
                page.samples, page.bits, number);
}

/* Also tells whether tifffile began another series, where that or the first has more than a page. */
static int count_pages(struct reading *reading, uint64_t stated_values, bool *several_series)
{
    int more;
    add_page(reading, TIFFCurrentDirOffset(reading->tiff));
    while ((more = tiff_find_page(reading->tiff, true)) > 0) {
        TRY(check_alike(reading, reading->pages));
        add_page(reading, TIFFCurrentDirOffset(reading->tiff));
        struct axes axes;
        if (tifffile_axes(reading->tiff, &axes) &&
            MAX(count_values(&axes), stated_values) > reading->page_values)
            *several_series = true;
    }
    return more;
}

/* Finds the other pages of a stack that has a directory for its first alone. Returns 1 if it is one. */
static int take_run(struct reading *reading, uint64_t run_at, uint64_t values)
{
    uint64_t element = scalars[reading->scalar].size;
    if (reading->pages > 1 || !run_at || values <= reading->page_values)
        return 0;
    if (size_add(run_at, size_mul(values, element)) > reading->file->size)
        return fail(ENODATA, "bad TIFF: it ends within its stack");
    reading->run_at = run_at;
    assert(reading->page_values > 0);
    reading->pages = values / reading->page_values;
    return 1;
}

static int choose_axes(struct reading *reading, bool from_imagej, struct axes *axes)
{
    *axes = stated_axes(reading, from_imagej);
    uint64_t values = count_values(axes), run_at = find_run(reading, values);
    uint64_t ome_series = count_ome_series(description_of(reading->tiff));
    bool several_series = false;
    TRY(count_pages(reading, values, &several_series));
    bool as_stated = values == size_mul(reading->pages, reading->page_values);
    if ((several_series && !as_stated) || (ome_series > 1 && reading->pages > 1))
        return fail(EINVAL, "the TIFF holds several series, and a buffer holds one: save each by itself");
    if (as_stated)
        return 0;
    int is_run = take_run(reading, run_at, values);
    if (is_run != 0)
        return MIN(is_run, 0);
    *axes = (struct axes){0};
    if (reading->pages > 1)
        add_axis(axes, reading->pages);
    add_page_axes(reading, axes);
    return 0;
}

static int choose_form(const struct reading *reading, const struct axes *axes, struct form *form)
{
    bool has_channels = !reading->keep_planes && reading->samples >= 2 && reading->samples <= 4 &&
                        axes->count > 0 && axes->size[axes->count - 1] == reading->samples;
    uint32_t count = axes->count - has_channels;
    if (count > AXES_MAX)
        return fail(EINVAL, "the array has more than %d axes", AXES_MAX);
    uint64_t sizes[AXES_MAX] = {0};
    for (uint32_t axis = 0; axis < count; axis++)
        sizes[axis] = axes->size[count - 1 - axis];
    struct shape shape = shape_of(count, sizes);
    const struct page *page = &reading->page;
    bool has_rows = sizes[0] == (orientation_transposes(page->orientation) ? page->height : page->width);
    *form = form_make((struct type){(uint8_t)reading->scalar, (uint8_t)(has_channels ? reading->samples : 1)},
                      &shape, has_rows && (count == 2 || count == 3) ? PITCHED : LINEAR);
    return 0;
}

static int take_first_page(struct reading *reading, bool from_imagej)
{
    const struct page *page = &reading->page;
    reading->page = page_of(reading->tiff);
    if (!page->width || !page->height || long_field(reading->tiff, TIFFTAG_IMAGEDEPTH) > 1)
        return fail(EINVAL, "a TIFF's page must have a width and a height, and no depth");
    TRY(choose_scalar(reading, from_imagej));
    reading->page_values = size_mul((uint64_t)page->width * page->height, reading->samples);
    if (reading->page_values > BYTES_MAX)
        return fail(EFBIG, "a page of %ux%u is larger than any device", page->width, page->height);
    return 0;
}

/* Lists every page, whatever each is like. Only a file of one directory needs its first to be usable. */
static int list_pages(struct reading *reading, bool from_imagej)
{
    int more;
    do
        add_page(reading, TIFFCurrentDirOffset(reading->tiff));
    while ((more = tiff_find_page(reading->tiff, true)) > 0);
    if (more < 0 || reading->pages > 1)
        return more;
    TRY(tiff_go_to(reading->tiff, *reading->places));
    TRY(take_first_page(reading, from_imagej));
    struct axes stated = stated_axes(reading, from_imagej);
    return MIN(take_run(reading, find_run(reading, count_values(&stated)), count_values(&stated)), 0);
}

/* The index is over the pages alone, whatever axes the file states for them. */
static int pick_pages(struct reading *reading, bool from_imagej, struct axes *axes)
{
    TRY(list_pages(reading, from_imagej));
    struct shape all = shape_of(1, &reading->pages);
    struct form picked = form_make((struct type){U8, 1}, &all, LINEAR);
    AUTO_FREE char *text = format("the list of pages%s", reading->file->pages);
    TRY(slice_apply(&picked, text, strlen(text) - strlen(reading->file->pages)));
    reading->pages = shape_count(&picked.shape);
    reading->first = form_slice(&picked).start;
    reading->step = form_slice(&picked).stride[0];
    if (reading->pages == 0 || picked.shape.axes > 1)
        return fail(EINVAL, "the index must pick one or more of its %" PRIu64 " pages", all.size[0]);
    for (uint64_t page = 0; page < reading->pages && !reading->run_at; page++) {
        uint64_t number = tiff_page_number(reading, page);
        TRY(tiff_go_to(reading->tiff, reading->places[number]));
        TRY(page == 0 ? take_first_page(reading, from_imagej) : check_alike(reading, number));
    }
    stated_axes(reading, from_imagej);
    *axes = (struct axes){0};
    if (picked.shape.axes > 0)
        add_axis(axes, reading->pages);
    add_page_axes(reading, axes);
    return 0;
}

int tiff_survey(struct reading *reading, struct form *form)
{
    bool from_imagej = after_prefix(description_of(reading->tiff), "ImageJ=") != NULL;
    struct axes axes;
    reading->step = 1;
    if (reading->file->pages) {
        TRY(pick_pages(reading, from_imagej, &axes));
    } else {
        TRY(take_first_page(reading, from_imagej));
        TRY(choose_axes(reading, from_imagej, &axes));
    }
    return choose_form(reading, &axes, form);
}
