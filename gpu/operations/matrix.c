/* Planning `transpose` and `matmul`. The last two axes are the matrix, and any before them count matrices. */
#include "gpu/operations/builtin.h"

#include "gpu/operations/evaluation.h"

#define TILE_BYTES (16 * KIB)
#define TILE_SIDE UINT64_C(64)

int transpose_form(const struct form *in, struct form *out)
{
    TRY(type_check_unpacked(in->type, "transpose"));
    if (in->shape.axes < 2)
        return fail(EINVAL, "transpose needs at least two axes, and the shape is %s",
                    shape_name(&in->shape).text);
    struct shape shape = in->shape;
    shape.size[0] = in->shape.size[1];
    shape.size[1] = in->shape.size[0];
    *out = form_make(in->type, &shape, in->layout);
    return 0;
}

/* Gives the input, or a copy of it where it is a slice or the result would overwrite it. */
static int kept_apart(struct job *job, const struct content *in, const struct content *out,
                      struct content *source)
{
    *source = *in;
    return in->form.sliced || in->storage == out->storage ? job_copy_aside(job, in, source) : 0;
}

struct extent {
    uint64_t x, y, z;
};

/* A GPU's tile is full whatever the shape: it grows along a thin matrix, and through a stack of small ones.
 */
static struct extent choose_tile(struct grid in, struct grid out, uint64_t slots)
{
    uint64_t most_down = UINT32_MAX / in.pitch, most_across = UINT32_MAX / out.pitch;
    uint64_t side = slots < 2048 ? TILE_SIDE / 2 : TILE_SIDE;
    struct extent tile = {.x = in.width < 2 * side ? in.width : side, .z = 1};
    tile.y = MAX(MIN(MIN(slots / tile.x, in.height), most_down), 1);
    tile.x = MAX(MIN(MIN(slots / tile.y, in.width), most_across), 1);
    if (tile.x == in.width && tile.y == in.height && in.slice == in.pitch * in.height &&
        out.slice == out.pitch * out.height)
        tile.z = MAX(MIN(slots / (tile.x * tile.y), MIN(most_down / tile.y, most_across / tile.x)), 1);
    return tile;
}

static void pass_matrices(struct job *job, const struct content *out, const struct content *in)
{
    job_rows(job, in, READ);
    job_rows(job, out, WRITE);
    job_extent(job, &in->form);
}

static int transpose_on_gpu(struct job *job, const struct content *out, const struct content *in)
{
    struct grid grid = form_grid(&in->form);
    unsigned size = type_size(in->form.type), slots = TILE_BYTES / sizeof(float);
    while (slots * size > TILE_BYTES)
        slots /= 2;
    struct extent tile = choose_tile(grid, form_grid(&out->form), slots);
    struct extent tiles = {divide_up(grid.width, tile.x), divide_up(grid.height, tile.y),
                           divide_up(grid.depth, tile.z)};
    uint64_t count = tiles.x * tiles.y * tiles.z, layers = divide_up(count, INT32_MAX);
    struct launch launch = {
        {(uint32_t)divide_up(count, layers), (uint32_t)layers, 1}, {BLOCK_THREADS, 1, 1}, 0};
    TRY(job_builtin(job, launch, "gpufs_rearrange.cuh", "gpufs::transpose<%u, %u>", size, slots));
    pass_matrices(job, out, in);
    job_value(job, &tile, sizeof tile);
    job_value(job, &tiles, sizeof tiles);
    return 0;
}

static int transpose_on_cpu(struct job *job, const struct content *out, const struct content *in)
{
    uint32_t blocks = (uint32_t)divide_up(shape_count(&in->form.shape), VALUES_WORTH_A_CORE);
    TRY(job_builtin(job, (struct launch){{blocks, 1, 1}, {1, 1, 1}, 0}, "gpufs_cpu_transpose.cuh",
                    "gpufs::transpose<%u>", type_size(in->form.type)));
    pass_matrices(job, out, in);
    return 0;
}

int transpose_plan(struct job *job, const struct content *out, const struct content *in)
{
    struct content source, target;
    if (form_bytes(&in->form) == 0)
        return 0;
    TRY(job_begin_result(job, out, out->form.sliced, &target));
    TRY(kept_apart(job, in, &target, &source));
    if (job->requester.stream->device->backend->host)
        TRY(transpose_on_cpu(job, &target, &source));
    else
        TRY(transpose_on_gpu(job, &target, &source));
    return job_end_result(job, out, &target);
}

/* As in NumPy, a vector is a row on the left and a column on the right. */
int matmul_form(const struct form *a, const struct form *b, struct form *out)
{
    if (!type_equal(a->type, b->type) || a->type.channels != 1 || a->type.scalar < F16 ||
        a->type.scalar > F64)
        return fail(EINVAL, "matmul takes two buffers of one type, f16, bf16, f32 or f64, not %s and %s",
                    type_name(a->type).text, type_name(b->type).text);
    const struct shape *left = &a->shape, *right = &b->shape;
    bool batches_differ = left->axes > 2 && right->axes > 2 &&
                          (left->axes != right->axes ||
                           memcmp(left->size + 2, right->size + 2, sizeof(uint64_t) * (AXES_MAX - 2)) != 0);
    if (left->axes == 0 || right->axes == 0 || left->size[0] != right->size[right->axes > 1] ||
        batches_differ)
        return fail(EINVAL, "cannot multiply the shapes %s and %s (rows,columns)", shape_numpy(left).text,
                    shape_numpy(right).text);
    uint64_t sizes[AXES_MAX];
    uint32_t axes = 0;
    if (right->axes > 1)
        sizes[axes++] = right->size[0];
    if (left->axes > 1)
        sizes[axes++] = left->size[1];
    const struct shape *batch = left->axes > 2 ? left : right;
    if (batch->axes > 2 && axes < 2)
        return fail(EINVAL, "a stack of matrices needs a matrix, not a vector: reshape it to N,1 or 1,N");
    for (uint32_t axis = 2; axis < batch->axes; axis++)
        sizes[axes++] = batch->size[axis];
    struct shape shape = shape_of(axes, sizes);
    *out = form_make(a->type, &shape, a->layout == PITCHED && axes > 1 ? PITCHED : LINEAR);
    return 0;
}

static int describe(const struct content *const matrices[3], struct product *product)
{
    const struct form *a = &matrices[0]->form, *b = &matrices[1]->form, *c = &matrices[2]->form;
    *product = (struct product){.scalar = a->type.scalar,
                                .rows = a->shape.size[1],
                                .columns = b->shape.axes > 1 ? b->shape.size[0] : 1,
                                .inner = a->shape.size[0],
                                .batch = form_grid(c).depth};
    for (size_t i = 0; i < 3; i++) {
        const struct form *form = &matrices[i]->form;
        struct grid grid = form_grid(form);
        bool column = i > 0 && b->shape.axes == 1;
        product->pitch[i] = column ? 1 : MAX(grid.pitch / type_size(form->type), 1);
        product->slice[i] = form->shape.axes > 2 ? grid.slice / type_size(form->type) : 0;
        if (MAX(MAX(product->pitch[i], grid.height), MAX(grid.depth, grid.width)) > INT32_MAX)
            return fail(EINVAL, "matmul is limited to %d rows, columns and matrices", INT32_MAX);
    }
    return 0;
}

/* A stack with no gaps, times one matrix, is one tall matrix. */
static struct product merge_batch(struct product product)
{
    uint64_t rows = product.rows * product.batch;
    if (product.slice[1] == 0 && product.slice[0] == product.rows * product.pitch[0] &&
        product.slice[2] == product.rows * product.pitch[2] && rows <= INT32_MAX) {
        product.rows = rows;
        product.batch = 1;
    }
    return product;
}

static int add_product(struct job *job, const struct content *const matrices[3])
{
    struct product product;
    TRY(describe(matrices, &product));
    job_step(job, STEP_PRODUCT)->product = merge_batch(product);
    for (size_t i = 0; i < 3; i++)
        job_address(job, ARG_POINTER, matrices[i], i < 2 ? READ : WRITE);
    return 0;
}

/* The host's BLAS has no halves. */
static int multiply_as_f32(struct job *job, const struct content *const matrices[3])
{
    struct content wide[3];
    for (size_t i = 0; i < COUNT(wide); i++) {
        TRY(job_spare_as(job, form_make((struct type){F32, 1}, &matrices[i]->form.shape, LINEAR), &wide[i]));
        if (i < 2)
            TRY(job_convert(job, &wide[i], matrices[i]));
    }
    TRY(add_product(job, (const struct content *[]){&wide[0], &wide[1], &wide[2]}));
    return job_convert(job, matrices[2], &wide[2]);
}

int matmul_plan(struct job *job, const struct content *out, const struct content *a, const struct content *b)
{
    if (a->form.shape.size[0] == 0 || shape_count(&out->form.shape) == 0)
        return fill_plan(job, out, (char[ELEMENT_MAX]){0});
    if (job->requester.stream->device->backend->host && scalars[a->form.type.scalar].size < sizeof(float))
        return multiply_as_f32(job, (const struct content *[]){a, b, out});
    struct content left, right, target;
    TRY(job_begin_result(job, out, out->form.sliced, &target));
    TRY(kept_apart(job, a, &target, &left));
    TRY(kept_apart(job, b, &target, &right));
    TRY(add_product(job, (const struct content *[]){&left, &right, &target}));
    return job_end_result(job, out, &target);
}
