/* Launching gpufs_paint.cuh and gpufs_png.cuh. They work on a copy of the plane, so the worker is lent
 * nothing of the buffer's, and the job waits for no one who waits for the caller. All their memory is one
 * block, since making a block and mapping it in the worker is slow beside the kernels. */
#include "gpu/operations/png.h"

#include "gpu/base/threads.h"
#include "gpu/data/transfer.h"
#include "gpu/kernels/gpufs_png.h"
#include "gpu/memory/box.h"
#include "gpu/operations/runner.h"
#include "gpu/records/lock.h"

/* In bytes of pixels, of which a core encodes some 30 MB a second. */
#define WORTH_A_JOB (256 * KIB)
#define WORTH_A_WORKER (8 * MIB)
#define WORTH_WAITING_EACH_CORE (32 * MIB)

#define MAP_AT BLOCK_ALIGNMENT
#define MAP_BYTES (256 * sizeof(uint32_t))
#define VALUES_AT (MAP_AT + MAP_BYTES)

struct memory {
    struct png_layout layout;
    uint64_t strips, size;
};

static uint64_t framed(uint64_t stream_size)
{
    return stream_size + divide_up(stream_size, PNG_CHUNK) * PNG_FRAME;
}

static struct memory lay_out(const struct picture *picture)
{
    const struct form *form = &picture->plane->form;
    struct png_layout at = {.rows = form->shape.size[1],
                            .pixel = picture->paint.channels * picture->paint.depth / 8U};
    at.row = form->shape.size[0] * at.pixel;
    uint64_t filtered = (at.row + 1) * at.rows, strips = divide_up(filtered, PNG_STRIP);
    at.pixels = VALUES_AT + (picture->verbatim ? 0 : form_bytes(form));
    at.filtered = round_up(at.pixels + at.row * at.rows, BLOCK_ALIGNMENT);
    at.strips = round_up(at.filtered + filtered, BLOCK_ALIGNMENT);
    at.chunks = round_up(at.strips + strips * sizeof(struct png_strip), BLOCK_ALIGNMENT);
    /* Nine bits would do for any symbol, and Huffman's codes are better. */
    at.room = filtered + filtered / 8 + strips * KIB;
    return (struct memory){at, strips, at.chunks + framed(at.room)};
}

/* A GPU copies narrow rows slowly. */
static bool has_whole_rows(const struct form *form)
{
    struct form row =
        form_crop(form, NULL, &(struct shape){2, false, {form->shape.size[0], 1, 1, 1, 1, 1, 1, 1}});
    return box_runs_forward(form) && form_is_dense(&row);
}

bool png_fits_device(const struct picture *picture, uid_t uid)
{
    struct device *device = storage_place(picture->plane->storage);
    if (device->backend->host || device->home || streams_draining || !has_whole_rows(&picture->plane->form))
        return false;
    struct shortage shortage =
        account_shortage(device_account(device, uid), round_up(lay_out(picture).size, GRANULE));
    return !shortage.on_device && !shortage.of_user;
}

/* A picture does not queue behind the user's kernels, as loading its own might. */
bool png_is_quicker_on_device(const struct picture *picture, const struct user *user)
{
    struct png_layout layout = lay_out(picture).layout;
    uint64_t bytes = layout.row * layout.rows;
    struct device *device = storage_device(picture->plane->storage);
    const struct worker *runner = runner_find(device, user->uid);
    if (runner && runner->ready_at)
        return !runner->busy && bytes >= WORTH_A_JOB;
    if (bytes >= WORTH_A_WORKER)
        runner_warm(device, user);
    return bytes / core_count() >= WORTH_WAITING_EACH_CORE;
}

/* Unlocked. */
static int copy_inputs(const struct picture *picture, const struct storage *scratch)
{
    const struct content *plane = picture->plane;
    struct form dense = form_make(plane->form.type, &plane->form.shape, LINEAR);
    uint64_t base = storage_address(scratch);
    struct lane *lane;
    TRY(lane_borrow(storage_place(scratch), &lane));
    int result = box_copy(lane, (struct box){&dense, base + VALUES_AT},
                          (struct box){&plane->form, storage_address(plane->storage)});
    if (result == 0 && picture->map)
        result = lane_copy_bytes(lane, base + MAP_AT, address_of(picture->map), MAP_BYTES);
    return lane_finish(lane, result);
}

int png_begin(struct png_work *work, const struct picture *picture, struct user *user)
{
    struct device *device = storage_device(picture->plane->storage);
    struct form bytes = form_plain(lay_out(picture).size);
    struct use use;
    bytes.unmanaged = true;
    *work = (struct png_work){.own = stream_new(device, user)};
    work->own->encodes = true;
    TRY(content_create(device, user->uid, &bytes, &work->scratch));
    TRY(content_begin(&use, &work->scratch, UPDATE, 0, ALL_BYTES));
    lock_drop();
    int result = copy_inputs(picture, work->scratch.storage);
    lock_take();
    use_end(&use);
    return result;
}

void png_end(struct png_work *work)
{
    stream_unref(work->own);
    content_clear(&work->scratch);
}

int png_survey(struct png_work *work, const struct form *plane, struct extremes *extremes)
{
    struct content values = {form_make(plane->type, &plane->shape, LINEAR), work->scratch.storage};
    values.form.slice = form_slice(&values.form);
    values.form.slice.start = VALUES_AT;
    values.form.sliced = true;
    TRY(stats_start(work->own, &values));
    TRY(stats_wait(work->own, 1));
    *extremes = stats_extremes(work->own, plane->type.scalar);
    blob_clear(&work->own->result);
    return 0;
}

static int add_painting(struct job *job, const struct picture *picture, const struct content *scratch,
                        const struct png_layout *layout)
{
    const struct form *form = &picture->plane->form;
    TRY(job_builtin(job, launch_for(shape_count(&form->shape)), "gpufs_paint.cuh",
                    "gpufs::paint<gpufs::%s_t>", scalars[form->type.scalar].name));
    job_address(job, ARG_POINTER, scratch, UPDATE);
    job_number(job, VALUES_AT);
    job_number(job, picture->map ? MAP_AT : 0);
    job_number(job, layout->pixels);
    job_number(job, shape_count(&form->shape));
    job_value(job, &picture->paint, sizeof picture->paint);
    return 0;
}

static int add_pass(struct job *job, enum png_pass pass, uint64_t blocks, const struct content *scratch,
                    const struct png_layout *layout)
{
    static char source[] = "gpufs\0#define GPUFS_BARRIER __syncthreads\n#include \"gpufs_png.cuh\"\n";
    struct program *program;
    TRY(program_get(job->requester, SOURCE_TEXT, &(struct blob){source, sizeof source}, "gpufs::png",
                    &program));
    job_kernel(job, program, (struct launch){{(uint32_t)blocks, 1, 1}, {PNG_THREADS, 1, 1}, 0});
    job_number(job, pass);
    job_address(job, ARG_POINTER, scratch, UPDATE);
    job_record(job, layout, sizeof *layout);
    if (pass == PNG_SEAL)
        job_result(job, sizeof(uint64_t));
    else
        job_number(job, 0);
    return 0;
}

static int plan(struct job *job, const struct picture *picture, const struct memory *memory,
                const struct content *scratch)
{
    const struct png_layout *layout = &memory->layout;
    if (!picture->verbatim)
        TRY(add_painting(job, picture, scratch, layout));
    const uint64_t blocks[] = {[PNG_FILTER] = layout->rows,
                               [PNG_PLAN] = memory->strips,
                               [PNG_WRITE] = memory->strips,
                               [PNG_SEAL] = divide_up(layout->room, PNG_CHUNK)};
    for (enum png_pass pass = 0; pass < COUNT(blocks); pass++)
        TRY(add_pass(job, pass, blocks[pass], scratch, layout));
    return 0;
}

int png_run(struct png_work *work, const struct picture *picture, struct content *chunks)
{
    struct memory memory = lay_out(picture);
    assert(memory.size <= form_bytes(&work->scratch.form));
    struct job *job = job_new((struct requester){work->own, 0});
    TRY(job_run(job, work->own, plan(job, picture, &memory, &work->scratch)));
    const struct blob *told = &work->own->result;
    uint64_t size = told->size == sizeof size ? *(const uint64_t *)told->bytes : 0;
    if (size == 0 || size > memory.layout.room)
        return fail(EIO, "the device made no picture");
    struct shape shape = shape_of(1, &(uint64_t){framed(size)});
    *chunks =
        (struct content){form_crop(&work->scratch.form, (uint64_t[AXES_MAX]){memory.layout.chunks}, &shape),
                         work->scratch.storage};
    return 0;
}
