/* Sending a dataset a window at a time. A window is a box of the result, made of whole chunks where it can
 * be. There is memory for two, so that the server takes one while threads unpack the next. */
#include "tools/importer/upload.h"

#include "fs/formats/hdf5/dataset.h"
#include "fs/formats/strided.h"
#include "gpu/base/pages.h"
#include "gpu/base/threads.h"
#include "gpu/shape/slice.h"

#define BYTES_FOR_A_CORE (18 * MIB)
/* Making and freeing its pages takes longer than unpacking into them, so more would cost more than the
 * threads that it keeps busy gain. */
#define WINDOW_MAX (144 * MIB)
/* Each stretch that lies in one piece in the buffer takes a request. */
#define STRETCH_MIN (64 * KIB)

struct window {
    uint64_t corner[AXES_MAX]; /* in steps of the whole */
    struct patch patch;        /* its `to` is NULL if there is no such window */
};

struct sending {
    struct upload *upload;
    struct dataset *dataset;
    struct patch whole; /* with the strides of the buffer */
    uint64_t box[AXES_MAX], box_bytes;
    int fd;
    unsigned char *memory;
    struct window to_read, to_send;
};

/* A slice has only a start and strides, but each of those falls in the range of one axis. */
static int take_index(const struct dataset *dataset, const char *index, struct form *form,
                      struct patch *patch)
{
    *form = dataset_form(dataset);
    AUTO_FREE char *text = format("%s%s", dataset->name, index);
    TRY(slice_apply(form, text, strlen(dataset->name)));
    struct slice slice = form_slice(form);
    *form = form_compact(form);
    for (unsigned axis = 0; axis < AXES_MAX; axis++)
        patch->step[axis] = patch->count[axis] = 1;
    if (form_bytes(form) == 0)
        return 0;
    uint64_t stride[AXES_MAX];
    strides_of_dense(dataset->axes, dataset->size, scalars[dataset->scalar].size, stride);
    for (unsigned axis = 0; axis < dataset->axes; axis++)
        patch->start[axis] = slice.start / stride[axis] % dataset->size[axis];
    for (unsigned kept = 0; kept < form->shape.axes; kept++) {
        if (form->shape.size[kept] == 1)
            continue;
        if (slice.stride[kept] < 0)
            return fail(EINVAL,
                        "a dataset is read forwards: import it, and then copy a slice that is reversed");
        unsigned axis = 0;
        while (axis + 1 < dataset->axes && stride[axis] > (uint64_t)slice.stride[kept])
            axis++;
        patch->step[axis] = (uint64_t)slice.stride[kept] / stride[axis];
        patch->count[axis] = form->shape.size[kept];
    }
    strides_of_dense(dataset->axes, patch->count, scalars[dataset->scalar].size, patch->stride);
    return 0;
}

/* Grows the box from its last axis outwards, by multiples of what it was. Returns the number of axes that
 * come before its stretches. */
static unsigned grow_box(struct sending *sending, uint64_t room)
{
    const struct dataset *dataset = sending->dataset;
    uint64_t *box = sending->box, stride[AXES_MAX];
    for (unsigned axis = dataset->axes; axis-- > 0;) {
        uint64_t times = room / strides_of_dense(dataset->axes, box, scalars[dataset->scalar].size, stride);
        box[axis] = MIN(box[axis] * MAX(times, 1), sending->whole.count[axis]);
        if (box[axis] < sending->whole.count[axis])
            return axis;
    }
    return 0;
}

/* Chunks that are tall and narrow would make short stretches, so those are unpacked more than once. */
static void choose_box(struct sending *sending)
{
    const struct patch *whole = &sending->whole;
    unsigned axes = sending->dataset->axes;
    uint64_t grain[AXES_MAX], stride[AXES_MAX];
    dataset_grain(sending->dataset, grain);
    for (unsigned axis = 0; axis < axes; axis++)
        grain[axis] = MIN(divide_up(grain[axis], whole->step[axis]), whole->count[axis]);
    for (;;) {
        memcpy(sending->box, grain, sizeof grain);
        unsigned outer = grow_box(sending, MIN(core_count() * BYTES_FOR_A_CORE, WINDOW_MAX)), tall = 0;
        while (tall < outer && grain[tall] == 1)
            tall++;
        if (tall == outer || sending->box[outer] * whole->stride[outer] >= STRETCH_MIN)
            break;
        grain[tall] = divide_up(grain[tall], 2);
    }
    sending->box_bytes = strides_of_dense(axes, sending->box, scalars[sending->dataset->scalar].size, stride);
}

static void place_window(const struct sending *sending, struct window *window, unsigned char *to)
{
    const struct dataset *dataset = sending->dataset;
    struct patch *patch = &window->patch;
    *patch = sending->whole;
    for (unsigned axis = 0; axis < dataset->axes; axis++) {
        patch->start[axis] += window->corner[axis] * patch->step[axis];
        patch->count[axis] = MIN(sending->box[axis], patch->count[axis] - window->corner[axis]);
    }
    strides_of_dense(dataset->axes, patch->count, scalars[dataset->scalar].size, patch->stride);
    patch->to = to;
}

static void advance(struct sending *sending)
{
    struct window *window = &sending->to_read;
    sending->to_send = *window;
    if (!window->patch.to)
        return;
    unsigned char *other = sending->memory + (window->patch.to == sending->memory ? sending->box_bytes : 0);
    for (unsigned axis = sending->dataset->axes; axis-- > 0; window->corner[axis] = 0) {
        window->corner[axis] += sending->box[axis];
        if (window->corner[axis] < sending->whole.count[axis]) {
            place_window(sending, window, other);
            return;
        }
    }
    window->patch.to = NULL;
}

static int send_stretches(const struct sending *sending, unsigned axis, uint64_t from, uint64_t at)
{
    const struct window *window = &sending->to_send;
    if (sending->dataset->axes == 0)
        return upload_send(sending->upload, sending->fd, from, at, sending->box_bytes);
    uint64_t count = window->patch.count[axis], stride = window->patch.stride[axis];
    at += window->corner[axis] * sending->whole.stride[axis];
    if (stride == sending->whole.stride[axis])
        return upload_send(sending->upload, sending->fd, from, at, count * stride);
    for (uint64_t i = 0; i < count; i++)
        TRY(send_stretches(sending, axis + 1, from + i * stride, at + i * sending->whole.stride[axis]));
    return 0;
}

static int read_or_send(void *argument, uint64_t sends)
{
    struct sending *sending = argument;
    const struct patch *patch = sends ? &sending->to_send.patch : &sending->to_read.patch;
    if (!patch->to)
        return 0;
    if (sends)
        return send_stretches(sending, 0, (uint64_t)(patch->to - sending->memory), 0);
    pages_make(patch->to, patch->count[0] * patch->stride[0]);
    return dataset_read(sending->dataset, patch, sending->upload->sparse);
}

/* The process ends soon, and the memory with it. */
static int send_windows(struct sending *sending)
{
    choose_box(sending);
    sending->fd = memfd_of("", 0);
    TRY(sending->fd);
    uint64_t room = round_up(2 * sending->box_bytes, HUGE_PAGE);
    if (ftruncate(sending->fd, (off_t)room) < 0 || !(sending->memory = pages_map(sending->fd, 0, room)))
        return fail_errno("no host memory for the dataset's chunks");
    place_window(sending, &sending->to_read, sending->memory);
    for (; sending->to_read.patch.to || sending->to_send.patch.to; advance(sending))
        TRY(parallel_for(2, 2, read_or_send, sending));
    return 0;
}

/* The server reads elements that lie in one piece straight from the file. */
static int send_all(struct sending *sending, uint64_t size)
{
    const struct dataset *dataset = sending->dataset;
    uint64_t stride[AXES_MAX], offset = 0;
    int fd = dataset_lies_as_stored(dataset, &offset) ? dataset_descriptor(dataset) : -1;
    strides_of_dense(dataset->axes, dataset->size, scalars[dataset->scalar].size, stride);
    for (unsigned axis = 0; axis < dataset->axes; axis++) {
        const struct patch *whole = &sending->whole;
        if (whole->count[axis] > 1 && whole->step[axis] * stride[axis] != whole->stride[axis])
            fd = -1;
        offset += whole->start[axis] * stride[axis];
    }
    return fd < 0 ? send_windows(sending) : upload_send(sending->upload, fd, offset, 0, size);
}

int upload_dataset(struct upload *upload, struct dataset *dataset, const char *index)
{
    struct sending sending = {.upload = upload, .dataset = dataset};
    struct form form;
    TRY(take_index(dataset, index, &form, &sending.whole));
    TRY(upload_begin(upload, &form));
    if (form_bytes(&form) > 0)
        TRY(send_all(&sending, form_bytes(&form)));
    TRY(upload_commit(upload));
    upload_clear(upload);
    return 0;
}
