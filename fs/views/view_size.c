/* The size that `stat` gives for a view. tar, rsync and sendfile copy that many bytes of an open file.
 *
 * Most views have their true size. That of `.stats` takes a kernel, and that of a large `.txt` takes printing
 * every value, which `ls -l` and `cat | head` must not wait for. So those are *put off*: by name they have a
 * size that is only enough, and once open a size of 0, which tells `wc` and `tail` to read them. The copiers
 * differ from these in asking by name and then opening, and a process that does so is given the true size. */
#include "fs/views/view.h"

#include "fs/tree/file.h"
#include "gpu/records/lock.h"

#include <unistd.h>

#define BYTES_FOR_A_ROW 512 /* of DIR.stats, at most, besides the name */

/* The latest processes to ask by name. The kernel itself asks once on the way to each open. */
static struct asker {
    pid_t pid;
    unsigned asks;
    uint64_t last;
} askers[256];

static struct asker *asker_of(pid_t pid)
{
    lock_assert_held();
    struct asker *oldest = askers;
    for (struct asker *asker = askers; asker < askers + COUNT(askers); asker++) {
        if (asker->pid == pid)
            return asker;
        if (asker->last < oldest->last)
            oldest = asker;
    }
    *oldest = (struct asker){.pid = pid};
    return oldest;
}

static void note_ask(pid_t pid)
{
    struct asker *asker = asker_of(pid);
    asker->asks++;
    asker->last = clock_now();
}

/* For an open: uses up the kernel's ask, and one of the process's own if it has made any. */
static bool take_ask(pid_t pid)
{
    struct asker *asker = asker_of(pid);
    bool asked = asker->asks >= 2;
    asker->asks -= MIN(asker->asks, 2);
    if (asker->asks == 0)
        asker->last = 0;
    return asked;
}

static bool may_be_put_off(const struct view *view)
{
    return view->format == &text_view || view->format == &stats_view;
}

void view_size_opened(const struct handle *handle)
{
    struct view *view = &handle->node->view;
    if (may_be_put_off(view) && take_ask(handle->opener))
        view->put_off = false;
}

static void put_off(struct node *node, uint64_t room)
{
    node->text_size = room;
    node->view.put_off = true;
    node->view.counted = 0;
}

static uint64_t room_for_stats(const struct node *subject)
{
    uint64_t size = UNKNOWN_TEXT_SIZE;
    if (subject->kind == &directory_kind)
        for (const struct entry *entry = subject->directory.entries; entry; entry = entry->hh.next)
            size += BYTES_FOR_A_ROW + 4 * strlen(entry->name);
    return size;
}

/* A node's name fixes its slice, so the same bytes under the same form have the same text. */
static int count_text(struct node *node, const struct content *shown)
{
    uint64_t values = 1 + shown->storage->generation + (node->view.subject->buffer.version << 48);
    if (node->view.counted == values)
        return 0;
    struct content content = content_ref(shown);
    uint64_t size;
    int result = text_view_count(&content, &size);
    content_clear(&content);
    TRY(result);
    node->text_size = size;
    node->view.counted = values;
    return 0;
}

static int measure_by_format(struct node *node, const struct subject *subject, struct user *user)
{
    struct view *view = &node->view;
    uint64_t size;
    TRY(view->format->measure(view->format, subject, user, &size));
    if (!view->sized) {
        view->size = size;
        view->sized = true;
        record_touch(node->id);
    }
    return 0;
}

static int measure_subject(struct node *node, const struct subject *subject, struct user *user,
                           const struct caller *caller)
{
    const struct view_format *format = node->view.format;
    if (format->measure)
        return measure_by_format(node, subject, user);
    if (!may_be_put_off(&node->view))
        return file_measure_text(node, caller);
    if (node_find_open(node, R_OK) && format == &text_view)
        return count_text(node, &subject->content);
    note_ask(caller->pid);
    if (format == &stats_view)
        put_off(node, room_for_stats(subject->node));
    else if (!text_view_is_quick(&subject->content))
        put_off(node, text_view_room(&subject->content.form));
    else
        return count_text(node, &subject->content);
    return 0;
}

static int measure_by_name(struct node *node, const struct caller *caller)
{
    struct user *user = user_of(caller);
    struct subject subject = {0};
    int result = view_take_subject(node, user, &subject);
    if (result == 0)
        result = measure_subject(node, &subject, user, caller);
    subject_clear(&subject);
    user_unref(user);
    return result;
}

static int measure_open(const struct handle *reader, const struct caller *caller)
{
    struct node *node = reader->node;
    if (node->view.put_off) {
        node->text_size = 0;
        return 0;
    }
    if (node->view.format != &text_view)
        return file_measure_text(node, caller);
    const struct content *content = text_view_content(reader);
    return content ? count_text(node, content) : measure_by_name(node, caller);
}

/* A view that cannot be made says why when it is opened. One that the caller may not read is empty, since a
 * PNG's size tells of its pixels. */
int view_measure(struct node *node, const struct caller *caller)
{
    struct view *view = &node->view;
    if (view->sized || !view->subject)
        return 0;
    const struct handle *reader = node_find_open(node, R_OK);
    int result = reader && reader->id ? measure_open(reader, caller) : measure_by_name(node, caller);
    if (result == -EINTR || result == -EAGAIN)
        return result;
    if (result < 0) {
        node->text_size = result == -EACCES ? 0 : UNKNOWN_TEXT_SIZE;
        view->counted = 0;
    }
    return 0;
}
