/* A buffer as a picture. Either its device encodes it, or strips are fetched, coloured and encoded on many
 * threads. The host never holds all of the pixels. */
#include "fs/formats/picture.h"

#include "fs/formats/jpeg.h"
#include "fs/formats/paint.h"
#include "fs/formats/png.h"
#include "gpu/base/reserve.h"
#include "gpu/base/threads.h"
#include "gpu/data/pieces.h"
#include "gpu/operations/png.h"
#include "gpu/records/lock.h"

#define DOWNLOADERS 8

struct request {
    const struct content *plane;
    enum scalar source;
    const struct picture_options *options;
    const struct range_survey *survey;
    struct user *user;
};

int picture_check(struct type type, const struct shape *size, const struct picture_options *options)
{
    if (scalars[type.scalar].family == COMPLEX)
        return fail(EINVAL, "a picture cannot show %s: reshape it to floats with two channels",
                    type_name(type).text);
    if (shape_count(size) > PICTURE_PIXELS_MAX)
        return fail(EFBIG,
                    "%" PRIu64 "x%" PRIu64 " is over the limit of %" PRIu64
                    " pixels: use png with crop= or fit=",
                    size->size[0], size->size[1], PICTURE_PIXELS_MAX);
    if (options->colours && type.channels > 1)
        return fail(EINVAL, "a cmap colours one channel, and the picture has %u", type.channels);
    return 0;
}

static bool is_exact(const struct request *request)
{
    const struct picture_options *options = request->options;
    return !options->ranged && !options->automatic && !options->log &&
           (request->source == U8 || request->source == U16 || request->source == BOOL);
}

/* With the range that an exact picture has. */
static struct picture picture_for(const struct request *request, bool has_nan)
{
    const struct picture_options *options = request->options;
    enum scalar source = request->source;
    struct type type = request->plane->form.type;
    struct range range = {0, source == U8 ? UINT8_MAX : UINT16_MAX, false};
    if (source == BOOL)
        range.high = 1;
    bool keeps_values = is_exact(request) && !options->colours;
    unsigned char depth = keeps_values && source == U16 ? 16 : 8, channels = type.channels;
    if (options->depth)
        depth = (unsigned char)options->depth;
    if (channels < 3 && (options->colours || has_nan))
        channels += 2;
    return (struct picture){request->plane,
                            {range, options->invert, type.channels, channels, depth, options->ignoring},
                            options->colours ? options->colours->colours : NULL,
                            keeps_values && type.scalar == U8 && depth == 8 && !options->invert};
}

/* Waits. `work` is NULL unless the device has a copy of the plane. */
static int choose_colours(const struct request *request, struct png_work *work, struct picture *picture)
{
    lock_assert_held();
    *picture = picture_for(request, request->options->ignoring);
    if (is_exact(request))
        return 0;
    const struct form *form = &request->plane->form;
    const struct range_survey *known = request->survey;
    struct range_survey survey = {0};
    struct range range;
    bool has_nan = false;
    if (!known && work && range_takes_extremes(form->type.scalar, request->options)) {
        TRY(png_survey(work, form, &survey.extremes));
        known = &survey;
    }
    lock_drop_for_long();
    int result = range_find(request->plane, request->options, known, &range, &has_nan);
    lock_take();
    TRY(result);
    *picture = picture_for(request, has_nan);
    picture->paint.range = range;
    return 0;
}

static int draw_strip(const void *argument, unsigned first, unsigned rows, unsigned char *pixels)
{
    const struct picture *picture = argument;
    const struct form *form = &picture->plane->form;
    uint64_t row = form->shape.size[0] * type_size(form->type), size = rows * row;
    if (picture->verbatim)
        return transfer_run(picture->plane, first * row, size, pixels, READ);
    TRY(lock_check_context());
    AUTO_FREE char *bytes = NULL;
    TRY(host_allocate(size, &bytes));
    TRY(transfer_run(picture->plane, first * row, size, bytes, READ));
    paint_pixels(picture, bytes, rows * form->shape.size[0], pixels);
    return 0;
}

static int store_piece(void *to, uint64_t number, const char *bytes, uint64_t size)
{
    memcpy((char *)to + number * SLOT_ROOM, bytes, size);
    return 0;
}

/* One thread would spend longer on filling new pages than the device did on the picture. */
static int download_chunks(const struct content *chunks, struct blob *file)
{
    return content_read_pieces(chunks, (struct pieces){0, form_bytes(&chunks->form), SLOT_ROOM, DOWNLOADERS,
                                                       store_piece, file->bytes + PNG_HEADER_SIZE});
}

/* The threads hold the file twice. How large that is cannot be known yet, so this takes enough for noise, or
 * else most of what the user has left, which a flat picture of any size fits in. */
static int charge_for_encoding(struct raster raster, bool jpeg, uid_t uid, struct charge *charge)
{
    uint64_t noise = jpeg ? jpeg_size_bound(raster) : (raster_row_size(raster) + 1) * raster.height;
    uint64_t limit = quota_limit(QUOTA_MEMORY), left = limit - MIN(quota_of(uid)->used[QUOTA_MEMORY], limit);
    return charge_set(charge, uid, QUOTA_MEMORY,
                      MAX(MIN(2 * (noise + noise / 32 + KIB), left - left / 8), 1));
}

static int encode(const struct request *request, struct png_work *work, struct blob *file)
{
    struct picture picture;
    TRY(choose_colours(request, work, &picture));
    const struct form *form = &picture.plane->form;
    struct raster raster = {(unsigned)form->shape.size[0], (unsigned)form->shape.size[1],
                            picture.paint.channels, picture.paint.depth};
    AUTO(charge_clear) struct charge charge = {0};
    TRY(charge_for_encoding(raster, request->options->jpeg, request->user->uid, &charge));
    struct drawing drawing = {raster, charge.amount / 2, draw_strip, &picture};
    if (work) {
        struct content chunks;
        TRY(png_run(work, &picture, &chunks));
        TRY(png_frame(&drawing, form_bytes(&chunks.form), file));
        return download_chunks(&chunks, file);
    }
    lock_drop_for_long();
    int result =
        request->options->jpeg ? jpeg_encode(&drawing, file) : drawing_encode(&drawing, &png_codec, file);
    lock_take();
    storage_device(picture.plane->storage)->bytes_out += form_bytes(form);
    return result;
}

/* A failure of the device only makes the picture slower. */
static int encode_somewhere(const struct request *request, enum encoder *encoder, struct blob *file)
{
    struct picture largest =
        picture_for(request, scalars[request->plane->form.type.scalar].family == FLOATING);
    if (!request->options->jpeg && *encoder != THREAD_ENCODER &&
        png_fits_device(&largest, request->user->uid) &&
        (*encoder == DEVICE_ENCODER || png_is_quicker_on_device(&largest, request->user))) {
        struct png_work work;
        int result = png_begin(&work, &largest, request->user) ?: encode(request, &work, file);
        png_end(&work);
        if (result < 0)
            blob_clear(file);
        *encoder = DEVICE_ENCODER;
        if (result == 0 || result == -EINTR)
            return result;
    }
    *encoder = THREAD_ENCODER;
    return encode(request, NULL, file);
}

int picture_draw(const struct content *plane, enum scalar source, const struct picture_options *options,
                 const struct range_survey *survey, struct user *user, enum encoder *encoder,
                 struct blob *file)
{
    struct use use;
    lock_assert_held();
    *file = (struct blob){0};
    TRY(content_begin(&use, plane, READ, 0, ALL_BYTES));
    int result = encode_somewhere(&(struct request){plane, source, options, survey, user}, encoder, file);
    use_end(&use);
    return result;
}

int picture_render(const struct content *content, const struct picture_options *options, struct user *user,
                   enum encoder *encoder, struct blob *file)
{
    struct content plane = *content;
    TRY(plane_choose(&content->form, options, &plane.form));
    TRY(picture_check(plane.form.type, &plane.form.shape, options));
    return picture_draw(&plane, plane.form.type.scalar, options, NULL, user, encoder, file);
}
