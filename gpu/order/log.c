/* A bounded log of lines. */
#include "gpu/order/log.h"

#include "gpu/base/digest.h"
#include "gpu/base/list.h"
#include "gpu/order/stream.h"

#include <stdarg.h>

/* Before escaping, which may make it four times as long. */
#define LINE_BYTES 2000
#define QUOTED_REQUEST 600

struct log_line {
    uint32_t id;
    uint64_t number, reply_to;
    struct blob text;
    struct log *log;
    struct log_line *prev, *next, *older, *newer; /* in its log, and among all of its user's */
};

/* The upper half of the number of each writer in a sandbox. No number of the host's is as high. */
static uint64_t mark_of(uint64_t sandbox)
{
    return sandbox >> 32 | UINT64_C(1) << 31;
}

uint64_t log_new_writer(uint64_t sandbox)
{
    static uint64_t writers;
    uint64_t number = next_in_mount(&writers);
    if (!sandbox)
        return number;
    return mark_of(sandbox) << 32 | (uint32_t)digest_short(0, &number, sizeof number);
}

static bool is_for(const struct log_line *line, uint64_t sandbox)
{
    return !sandbox || !line->reply_to || line->reply_to >> 32 == mark_of(sandbox);
}

static void drop_oldest(struct log *log)
{
    struct log_line *line = log->lines;
    DL_DELETE(log->lines, line);
    DL_DELETE2(log->quota->log_lines, line, older, newer);
    quota_add(log->quota, QUOTA_LOGS, -(int64_t)(sizeof *line + line->text.size));
    log->bytes -= line->text.size;
    log->dropped_number = line->number;
    log->dropped_reply_to = line->reply_to;
    record_touch(log->id);
    record_drop(&line->id);
    free(line->text.bytes);
    free(line);
}

static void append(struct log_line *line)
{
    struct log *log = line->log;
    assert(log);
    DL_APPEND(log->lines, line);
    DL_APPEND2(log->quota->log_lines, line, older, newer);
    quota_add(log->quota, QUOTA_LOGS, (int64_t)(sizeof *line + line->text.size));
    log->bytes += line->text.size;
}

static void add(struct log *log, uint64_t reply_to, const char *text, size_t size)
{
    struct log_line *line = NEW(struct log_line);
    line->id = record_new(LINE_RECORD, line);
    record_touch(log->id);
    line->number = ++log->last_number;
    line->reply_to = reply_to;
    line->log = log;
    FILE *out = blob_open(&line->text);
    print_escaped(out, text, MIN(size, LINE_BYTES));
    fputs(size > LINE_BYTES ? "…\n" : "\n", out);
    fclose(out);
    append(line);
    while (log->bytes > LOG_BYTES || log->last_number - log->dropped_number > LOG_LINES)
        drop_oldest(log);
    struct quota *quota = log->quota;
    while (quota->log_lines != line &&
           (quota->used[QUOTA_LOGS] > quota_limit(QUOTA_LOGS) || reserve_is_low()))
        drop_oldest(quota->log_lines->log);
}

void log_line(struct log *log, uint64_t reply_to, const char *format, ...)
{
    char text[LINE_BYTES + 2];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    add(log, reply_to, text, strlen(text));
}

/* A flood would keep the lock for lines that the later ones push out at once, so those are passed over. */
size_t log_output(struct log *log, uint64_t reply_to, const char *text, size_t size)
{
    size_t lines = size > 0 && text[size - 1] != '\n';
    for (size_t i = 0; i < size; i++)
        lines += text[i] == '\n';
    for (size_t left = lines; left > 0; left--) {
        const char *newline = memchr(text, '\n', size);
        size_t length = newline ? (size_t)(newline - text) : size;
        if (left <= LOG_LINES + 1)
            add(log, reply_to, text, length);
        text += length + 1;
        size -= length + 1;
    }
    return lines;
}

void log_error(struct log *log, uint64_t reply_to, const char *request, const char *cause)
{
    log_line(log, reply_to, "error: %.*s%s: %s", QUOTED_REQUEST, request,
             strlen(request) > QUOTED_REQUEST ? "…" : "", cause);
}

static const struct log_line *first_after(const struct log *log, uint64_t seen)
{
    const struct log_line *line = log->lines;
    if (!line || line->prev->number <= seen)
        return NULL;
    for (line = line->prev; line != log->lines && line->prev->number > seen;)
        line = line->prev;
    return line;
}

void log_print(const struct log *log, uint64_t seen, uint64_t sandbox, FILE *out)
{
    for (const struct log_line *line = first_after(log, seen); line; line = line->next)
        if (is_for(line, sandbox))
            fputs(line->text.bytes, out);
}

size_t log_bytes(const struct log *log, uint64_t seen, uint64_t sandbox)
{
    size_t bytes = 0;
    for (const struct log_line *line = first_after(log, seen); line; line = line->next)
        if (is_for(line, sandbox))
            bytes += line->text.size;
    return bytes;
}

size_t log_collect(const struct log *log, uint64_t reply_to, uint64_t *seen, char *out, size_t room)
{
    bool missed = log->dropped_reply_to == reply_to && log->dropped_number > *seen;
    size_t size =
        missed ? (size_t)snprintf(out, room, "(the log is full, and some lines were dropped)\n") : 0;
    *seen = MAX(*seen, log->dropped_number);
    for (const struct log_line *line = first_after(log, *seen); line; line = line->next) {
        if (line->reply_to == reply_to) {
            if (line->text.size > room - size)
                break;
            memcpy(out + size, line->text.bytes, line->text.size);
            size += line->text.size;
        }
        *seen = line->number;
    }
    return size;
}

void log_clear(struct log *log)
{
    while (log->lines)
        drop_oldest(log);
}

static int code_line(struct coder *coder, void *object)
{
    struct log_line *line = object;
    struct stream *stream = line->log ? CONTAINER(line->log, struct stream, log) : NULL;
    CODE_ID(coder, stream);
    CODE(coder, line->number);
    CODE(coder, line->reply_to);
    code_blob(coder, &line->text);
    if (coder->reading) {
        line->id = coder->id;
        line->log = &stream->log;
        append(line);
    }
    return 0;
}

const struct record_kind line_records = {LINE_RECORD, sizeof(struct log_line), true, code_line, NULL};
