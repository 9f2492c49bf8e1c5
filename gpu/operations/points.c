/* `points`: the device lists the matches in any order, and the host sorts and prints them. */
#include "gpu/operations/builtin.h"
#include "gpu/records/lock.h"
#include "gpu/shape/print.h"

#define FIRST_GUESS 32768

/* The list is a count, and then records of a dense index and an element. */
static uint64_t record_size(const struct form *form)
{
    return sizeof(uint64_t) + round_up(type_size(form->type), sizeof(uint64_t));
}

/* Gives a reference to the list, even if it then fails. */
static int plan(struct job *job, const struct content *of, const struct expression *expression,
                const struct content *inputs, uint64_t room, struct content *list)
{
    TRY(job_answer(job, form_plain(sizeof(uint64_t) + room * record_size(&of->form)), list));
    TRY(content_write(list, 0, sizeof(uint64_t), &(uint64_t){0}));
    TRY(map_plan(job, of, expression, inputs, true));
    job_address(job, ARG_POINTER, list, UPDATE);
    job_number(job, room);
    return 0;
}

static int compare_records(const void *a, const void *b)
{
    uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

static void print_field(FILE *out, enum scalar scalar, const void *value, const char *after)
{
    char text[VALUE_TEXT_MAX];
    fwrite_unlocked(text, 1, (size_t)scalar_print(scalar, value, text), out);
    fputs_unlocked(after, out);
}

static void print_record(FILE *out, const struct form *form, const char *record)
{
    const struct shape *shape = &form->shape;
    uint64_t index = *(const uint64_t *)record, row = index / shape->size[0];
    uint64_t place[] = {index % shape->size[0], row % shape->size[1], row / shape->size[1]};
    for (unsigned axis = 0; axis < (shape->axes > 2 ? 3 : 2); axis++)
        print_field(out, U64, &place[axis], ", ");
    for (size_t channel = 0; channel < form->type.channels; channel++)
        print_field(out, form->type.scalar, record + sizeof index + channel * scalars[form->type.scalar].size,
                    channel + 1 < form->type.channels ? ", " : "\n");
}

static int print_list(const struct content *list, uint64_t count, const struct form *form, FILE *out)
{
    uint64_t size = record_size(form);
    /* Sorting takes the records again, and a line about four letters for each of a record's bytes. */
    AUTO(charge_clear) struct charge charge = {0};
    AUTO_FREE char *records = NULL;
    TRY(charge_set(&charge, list->storage->account->uid, QUOTA_MEMORY, count * size * 6));
    TRY(host_allocate(count * size, &records));
    TRY(content_read(list, sizeof count, count * size, records));
    lock_drop_for_long();
    qsort(records, count, size, compare_records);
    for (uint64_t i = 0; i < count; i++)
        print_record(out, form, records + i * size);
    lock_take();
    return 0;
}

int points_print(struct requester requester, struct stream *own, const struct content *of,
                 const struct expression *expression, const struct content *inputs, FILE *out)
{
    if (shape_count(&of->form.shape) == 0)
        return 0;
    /* The count comes from the worker, so each round at least doubles the room, and the rounds come to an
     * end. */
    AUTO(content_clear) struct content list = {0};
    uint64_t room = 0, count = FIRST_GUESS;
    while (count > room) {
        content_clear(&list);
        room = MAX(count, MIN(2 * room, POINTS_MAX));
        if (room > POINTS_MAX)
            return fail(EFBIG, "%" PRIu64 " points are over the limit of %" PRIu64, room, POINTS_MAX);
        struct job *job = job_new(requester);
        TRY(job_run(job, own, plan(job, of, expression, inputs, room, &list)));
        TRY(content_read(&list, 0, sizeof count, &count));
    }
    return print_list(&list, count, &of->form, out);
}
