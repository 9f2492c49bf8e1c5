/* Building, escaping and taking apart text. */
#include "gpu/base/text.h"

#include "gpu/base/reserve.h"

#include <ctype.h>
#include <strings.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <wchar.h>
#include <wctype.h>

/* Up to here a blob is bookkeeping, whose allocation cannot fail. */
#define SMALL_BLOB (256 * KIB)

/* open_memstream() would drop what it has no room for, and never say so. */
struct blob_stream {
    struct blob *blob;
    size_t room;
    bool cut;
};

static char *enlarge(char *bytes, size_t room)
{
    if (room <= SMALL_BLOB)
        return must(realloc(bytes, room));
    char *larger;
    while (!(larger = realloc(bytes, room)) && reserve_spare())
        continue;
    return larger;
}

static ssize_t append(void *cookie, const char *bytes, size_t size)
{
    struct blob_stream *stream = cookie;
    struct blob *blob = stream->blob;
    if (!stream->cut && blob->size + size >= stream->room) {
        stream->room = MAX(blob->size + size + 1, 2 * stream->room);
        char *larger = enlarge(blob->bytes, stream->room);
        if (larger)
            blob->bytes = larger;
        else
            stream->cut = true;
    }
    if (!stream->cut) {
        *(char *)mempcpy(blob->bytes + blob->size, bytes, size) = '\0';
        blob->size += size;
    }
    return (ssize_t)size;
}

/* Only rewind() is of use, which starts the blob again. */
static int restart(void *cookie, off64_t *offset, int whence)
{
    struct blob *blob = ((struct blob_stream *)cookie)->blob;
    if (*offset != 0 || whence != SEEK_SET)
        return -1;
    blob->bytes[blob->size = 0] = '\0';
    return 0;
}

static int finish(void *cookie)
{
    bool cut = ((struct blob_stream *)cookie)->cut;
    free(cookie);
    return cut ? EOF : 0;
}

FILE *blob_open(struct blob *blob)
{
    *blob = (struct blob){copy_text(""), 0};
    struct blob_stream *stream = NEW(struct blob_stream);
    stream->blob = blob;
    return must(fopencookie(stream, "w", (cookie_io_functions_t){NULL, append, restart, finish}));
}

int blob_close(FILE *out)
{
    return fclose(out) == 0 ? 0 : fail(ENOMEM, "the host has no memory left for the text");
}

void blob_clear(struct blob *blob)
{
    free(blob->bytes);
    *blob = (struct blob){0};
}

int blob_read(struct blob *blob, int fd, size_t limit)
{
    struct stat status;
    if (fstat(fd, &status) < 0)
        return fail_errno("fstat");
    size_t size = (size_t)status.st_size;
    if (size > limit)
        return fail(EFBIG, "%zu bytes are over the limit of %zu", size, limit);
    char *bytes = malloc(size + 1);
    if (!bytes)
        return fail(ENOMEM, "the host has no memory left for %zu bytes", size);
    if (pread(fd, bytes, size, 0) != (ssize_t)size) {
        free(bytes);
        return fail(EIO, "the file ended early");
    }
    bytes[size] = '\0';
    *blob = (struct blob){bytes, size};
    return 0;
}

char *text_at(const char *path)
{
    AUTO_FREE char *text = NULL;
    size_t room = 0;
    FILE *in = fopen(path, "re");
    bool seen = in && getdelim(&text, &room, '\0', in) >= 0;
    if (in)
        fclose(in);
    return copy_text(seen ? text : "");
}

int write_all(int fd, const void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t written = write(fd, (const char *)bytes + done, size - done);
        if (written < 0 && errno != EINTR)
            return fail_errno("write");
        done += (size_t)MAX(written, 0);
    }
    return 0;
}

int memfd_of(const void *bytes, size_t size)
{
    int fd = memfd_create("gpufs-message", MFD_CLOEXEC);
    if (fd < 0)
        return fail_errno("memfd_create");
    int result = write_all(fd, bytes, size);
    if (result < 0)
        close(fd);
    return result < 0 ? result : fd;
}

void print_escaped(FILE *out, const char *text, size_t length)
{
    for (size_t at = 0; at < length;) {
        mbstate_t state = {0};
        wchar_t letter;
        size_t size = mbrtowc(&letter, text + at, length - at, &state);
        if (size >= 1 && size <= MB_CUR_MAX && (iswprint((wint_t)letter) || letter == L'\t')) {
            fwrite(text + at, 1, size, out);
            at += size;
        } else {
            fprintf(out, "\\x%02x", (unsigned char)text[at++]);
        }
    }
}

char *trim(char *line)
{
    if (after_prefix(line, "\xef\xbb\xbf"))
        line += 3;
    while (isspace((unsigned char)*line))
        line++;
    for (size_t end = strlen(line); end > 0 && isspace((unsigned char)line[end - 1]);)
        line[--end] = '\0';
    return line;
}

const char *after_prefix(const char *text, const char *prefix)
{
    size_t length = strlen(prefix);
    return strncmp(text, prefix, length) == 0 ? text + length : NULL;
}

bool has_extension(const char *name, const char *extension)
{
    const char *dot = strrchr(name, '.');
    return dot && dot != name && strcasecmp(dot + 1, extension) == 0;
}

bool scan_count(const char **cursor, uint64_t *value)
{
    if (!isdigit((unsigned char)**cursor))
        return false;
    char *end;
    errno = 0;
    *value = strtoull(*cursor, &end, 10);
    *cursor = end;
    return errno == 0;
}

int parse_count(const char *what, const char *text, uint64_t *value)
{
    const char *cursor = text;
    if (!scan_count(&cursor, value) || *cursor)
        return fail(EINVAL, "bad %s \"%s\": expected a whole number", what, text);
    return 0;
}
