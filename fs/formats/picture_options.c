/* Parsing a picture's options, and finding the elements that they pick. */
#include "fs/formats/picture_options.h"

#include "gpu/base/words.h"
#include "gpu/shape/slice.h"

#include <math.h>

static bool scan_end(const char **cursor, struct range_end *end)
{
    char *after;
    end->value = strtod(*cursor, &after);
    end->percent = *after == '%';
    bool good =
        after != *cursor && isfinite(end->value) && (!end->percent || (end->value >= 0 && end->value <= 100));
    *cursor = after + end->percent;
    return good;
}

static int parse_range(const char *text, struct picture_options *options)
{
    const char *cursor = text;
    struct range_end *ends = options->ends;
    options->automatic = strcmp(text, "auto") == 0;
    options->ranged = !options->automatic;
    if (options->automatic ||
        (scan_end(&cursor, &ends[0]) && *cursor++ == ':' && scan_end(&cursor, &ends[1]) && !*cursor &&
         (ends[0].percent != ends[1].percent || ends[0].value < ends[1].value)))
        return 0;
    return fail(EINVAL,
                "bad range \"%s\": expected auto, or LO:HI with LO below HI, each a value or 0%% to 100%%",
                text);
}

static int parse_colours(const char *text, struct picture_options *options)
{
    options->colours = NULL;
    for (const struct colour_map *map = colour_maps; map->name; map++)
        if (strcmp(map->name, text) == 0)
            options->colours = map;
    if (options->colours || strcmp(text, "gray") == 0 || strcmp(text, "grey") == 0)
        return 0;
    return fail(EINVAL, "bad cmap \"%s\": expected gray, viridis, magma, turbo or coolwarm", text);
}

static bool scan_size(const char **cursor, uint64_t size[2])
{
    return scan_count(cursor, &size[0]) && *(*cursor)++ == 'x' && scan_count(cursor, &size[1]) && size[0] &&
           size[1];
}

static int parse_crop(const char *text, struct picture_options *options)
{
    const char *cursor = text;
    if (!scan_size(&cursor, options->crop_size) ||
        (*cursor && offsets_parse(cursor, options->crop_offset, 2) < 0))
        return fail(EINVAL, "bad crop \"%s\": expected WxH+X+Y", text);
    return 0;
}

static int parse_fit(const char *text, struct picture_options *options)
{
    const char *cursor = text;
    if (!scan_size(&cursor, options->fit) || *cursor || MAX(options->fit[0], options->fit[1]) > FIT_MAX)
        return fail(EINVAL, "bad fit \"%s\": expected WxH, each from 1 to %d", text, FIT_MAX);
    return 0;
}

static int parse_slice(const char *text, struct picture_options *options)
{
    options->sliced = true;
    return parse_count("slice", text, &options->slice);
}

static int parse_ignored(const char *text, struct picture_options *options)
{
    char *end;
    options->ignoring = true;
    options->ignored = strtod(text, &end);
    if (end == text || *end || !isfinite(options->ignored))
        return fail(EINVAL, "bad ignore \"%s\": expected a finite number", text);
    return 0;
}

/* Returns which of the two it is. */
static int parse_either(const char *key, const char *text, const char *one, const char *other)
{
    if (strcmp(text, one) != 0 && strcmp(text, other) != 0)
        return fail(EINVAL, "bad %s \"%s\": expected %s or %s", key, text, one, other);
    return strcmp(text, other) == 0;
}

static int parse_depth(const char *text, struct picture_options *options)
{
    int which = parse_either("depth", text, "8", "16");
    options->depth = which ? 16 : 8;
    return MIN(which, 0);
}

static int parse_scale(const char *text, struct picture_options *options)
{
    int which = parse_either("scale", text, "linear", "log");
    options->log = which;
    return MIN(which, 0);
}

static int parse_channels(const char *text, struct picture_options *options)
{
    int which = parse_either("channels", text, "first", "last");
    options->channels = which ? CHANNELS_LAST : CHANNELS_FIRST;
    return MIN(which, 0);
}

int picture_option_parse(const char *key, const char *value, struct picture_options *options)
{
    static const struct {
        const char *key;
        int (*parse)(const char *, struct picture_options *);
    } keys[] = {{"range", parse_range}, {"cmap", parse_colours},      {"depth", parse_depth},
                {"crop", parse_crop},   {"slice", parse_slice},       {"scale", parse_scale},
                {"fit", parse_fit},     {"channels", parse_channels}, {"ignore", parse_ignored}};
    for (size_t i = 0; value && i < COUNT(keys); i++)
        if (strcmp(keys[i].key, key) == 0)
            return keys[i].parse(value, options);
    if (value || strcmp(key, "invert") != 0)
        return fail(
            EINVAL,
            "unexpected word \"%s\": the options are range=, cmap=, invert, depth=, crop=, slice=, scale=, "
            "fit=, channels= and ignore=",
            key);
    options->invert = true;
    return 0;
}

int picture_options_parse(const char *words, struct picture_options *options)
{
    AUTO_FREE char *copy = copy_text(words);
    for (char *rest = copy, *value; (value = strsep(&rest, " \t"));)
        if (*value) {
            const char *key = strsep(&value, "=");
            TRY(picture_option_parse(key, value, options));
        }
    return 0;
}

static bool could_be_colour(const struct form *form, unsigned axis)
{
    return form->shape.axes >= 3 && form->type.channels == 1 &&
           (form->shape.size[axis] == 3 || form->shape.size[axis] == 4);
}

static void make_channels(struct form *form, unsigned axis)
{
    form->slice = form_slice(form);
    form->sliced = true;
    form->type.channels = (uint8_t)form->shape.size[axis];
    form->slice.channel = form->slice.stride[axis];
    for (; axis + 1 < AXES_MAX; axis++) {
        form->shape.size[axis] = form->shape.size[axis + 1];
        form->slice.stride[axis] = form->slice.stride[axis + 1];
    }
    form->shape.size[axis] = 1;
    form->shape.axes--;
}

static int find_channels(struct form *form, const struct picture_options *options)
{
    bool first = options->channels == CHANNELS_FIRST;
    bool wanted = options->channels != CHANNELS_USUAL || (form->shape.axes == 3 && !options->sliced);
    if (wanted && could_be_colour(form, first ? 2 : 0))
        make_channels(form, first ? 2 : 0);
    else if (first || (options->channels == CHANNELS_LAST && form->type.channels == 1))
        return fail(EINVAL,
                    "channels=%s needs a shape that ends in %s, where C is 3 or 4, not %s of shape %s",
                    first ? "first" : "last", first ? "C,H,W" : "H,W,C", type_name(form->type).text,
                    shape_numpy(&form->shape).text);
    return 0;
}

int plane_choose(const struct form *form, const struct picture_options *options, struct form *plane)
{
    struct form all = *form;
    TRY(type_check_unpacked(form->type, "a picture"));
    if (form_bytes(form) == 0)
        return fail(EINVAL, "an empty buffer has no picture");
    TRY(find_channels(&all, options));
    const uint64_t *size = all.shape.size;
    uint64_t depth = shape_count(&all.shape) / size[0] / size[1],
             slice = options->sliced ? options->slice : depth / 2;
    if (slice >= depth)
        return fail(EINVAL, "there is no slice %" PRIu64 ": the depth is %" PRIu64, slice, depth);
    uint64_t offset[AXES_MAX] = {options->crop_offset[0], options->crop_offset[1]};
    for (unsigned axis = 2; axis < AXES_MAX; slice /= size[axis++])
        offset[axis] = slice % size[axis];
    struct shape box = shape_of(2, options->crop_size[0] ? options->crop_size : size);
    if (size_add(offset[0], box.size[0]) > size[0] || size_add(offset[1], box.size[1]) > size[1])
        return fail(EINVAL, "the crop does not fit in the picture, which is %" PRIu64 "x%" PRIu64, size[0],
                    size[1]);
    *plane = form_crop(&all, offset, &box);
    return 0;
}

struct shape plane_fitted(const struct form *plane, const struct picture_options *options)
{
    struct shape fitted = shape_of(2, plane->shape.size);
    double width = (double)fitted.size[0], height = (double)fitted.size[1];
    double scale = fmin((double)options->fit[0] / width, (double)options->fit[1] / height);
    for (unsigned axis = 0; options->fit[0] && scale < 1 && axis < 2; axis++)
        fitted.size[axis] = (uint64_t)fmax(round((double)fitted.size[axis] * scale), 1);
    return fitted;
}
