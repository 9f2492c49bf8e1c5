/* Reading TIFF files, through libtiff: giving it the file, and hearing what it finds wrong. */
#include "fs/formats/tiff_reading.h"

#include "fs/formats/strided.h"
#include "gpu/base/threads.h"

#define THREADS_MAX 16
#define BYTES_FOR_A_THREAD MIB

/* libtiff passes over some reads that fail, and would take a stack that is cut short for a smaller one. */
struct source {
    const struct decoding *file;
    uint64_t at;
    bool cut;
};

static tmsize_t read_source(thandle_t handle, void *to, tmsize_t wanted)
{
    struct source *source = handle;
    if (source->at > source->file->size)
        return 0;
    size_t size = MIN((size_t)wanted, source->file->size - source->at);
    memcpy(to, source->file->bytes + source->at, size);
    source->at += size;
    source->cut |= size < (size_t)wanted;
    return (tmsize_t)size;
}

static toff_t source_size(thandle_t handle)
{
    return ((struct source *)handle)->file->size;
}

static toff_t seek_source(thandle_t handle, toff_t offset, int whence)
{
    struct source *source = handle;
    if (whence == SEEK_CUR)
        offset += source->at;
    else if (whence == SEEK_END)
        offset += source_size(handle);
    return source->at = offset;
}

static int close_source(thandle_t handle)
{
    (void)handle;
    return 0;
}

/* Of each kind the first is the cause, and those after it tell what that led to. */
static _Thread_local struct {
    enum tiff_subject subject;
    char error[ERROR_MAX]; /* perhaps of a field that does not matter */
    char harm[ERROR_MAX];  /* after which the pixels would be wrong */
} heard;

/* libtiff's findings have no codes. Those about fields are harmless unless they are listed, and those about
 * pixels are harmful unless they are. */
static bool is_harmful(const char *text)
{
    static const char *const listed[][6] = {
        [TIFF_FIELDS] = {"count for \"Strip", "count for \"Tile", "\"StripByteCounts\" field, ignoring",
                         "\"Predictor\""},
        [TIFF_PIXELS] = {"Old-style LZW", "old-style JPEG", "Subsampling", "JPEG strip size exceeds",
                         "progressive mode"},
    };
    for (const char *const *words = listed[heard.subject]; *words; words++)
        if (strstr(text, *words))
            return heard.subject == TIFF_FIELDS;
    return heard.subject == TIFF_PIXELS;
}

static void hear(bool is_error, const char *template, va_list arguments)
{
    char text[ERROR_MAX];
    vsnprintf(text, sizeof text, template, arguments);
    if (is_error && !*heard.error)
        memcpy(heard.error, text, sizeof text);
    if (!*heard.harm && is_harmful(text))
        memcpy(heard.harm, text, sizeof text);
}

static void on_error(const char *module, const char *template, va_list arguments)
{
    (void)module;
    hear(true, template, arguments);
}

static void on_warning(const char *module, const char *template, va_list arguments)
{
    (void)module;
    hear(false, template, arguments);
}

void tiff_listen(enum tiff_subject subject)
{
    heard.subject = subject;
    *heard.error = *heard.harm = '\0';
}

int tiff_check(bool succeeded)
{
    if (succeeded && !*heard.harm)
        return 0;
    const char *cause = *heard.harm ? heard.harm : heard.error;
    /* Some start with the file's name, which is empty. */
    cause = after_prefix(cause, ": ") ?: cause;
    return fail(EINVAL, "bad TIFF, perhaps cut short: %s", *cause ? cause : "it cannot be read");
}

int tiff_go_to(TIFF *tiff, uint64_t place)
{
    tiff_listen(TIFF_FIELDS);
    return tiff_check(TIFFSetSubDirectory(tiff, place));
}

/* Calls `read` with a TIFF of its own, which no other thread may use. */
static int with_tiff(const struct decoding *file, int (*read)(TIFF *, void *), void *argument)
{
    tiff_listen(TIFF_FIELDS);
    struct source source = {.file = file};
    TIFF *tiff = TIFFClientOpen("", "r", &source, read_source, read_source, seek_source, close_source,
                                source_size, NULL, NULL);
    int result = tiff_check(tiff != NULL) ?: read(tiff, argument);
    if (tiff)
        TIFFClose(tiff);
    return source.cut ? fail(ENODATA, "bad TIFF: it is cut short") : result;
}

/* Each page is cut into as many bands as there are threads, and each thread takes as many bands, in a row, as
 * there are pages. */
struct share {
    struct reading reading;
    unsigned char *elements;
    uint64_t index;
    unsigned threads;
};

static void copy_band(const struct reading *reading, uint64_t page, struct band band, unsigned char *elements)
{
    uint64_t element = scalars[reading->scalar].size, values = reading->page_values;
    uint64_t start = values * band.start / band.of * element, end = values * band.end / band.of * element;
    uint64_t from = reading->run_at + tiff_page_number(reading, page) * values * element + start;
    if (!TIFFIsBigEndian(reading->tiff)) {
        decoding_copy(reading->file, elements + start, from, end - start);
        return;
    }
    decoding_prepare(reading->file, elements + start, end - start);
    swap_bytes(reading->scalar, memcpy(elements + start, reading->file->bytes + from, end - start),
               end - start);
}

static int unpack_share(TIFF *tiff, void *argument)
{
    struct share *share = argument;
    struct reading *reading = &share->reading;
    reading->tiff = tiff;
    for (uint64_t at = share->index * reading->pages, end = at + reading->pages; at < end;) {
        uint64_t page = at / share->threads, start = at % share->threads;
        struct band band = {start, MIN(start + end - at, share->threads), share->threads};
        unsigned char *elements =
            share->elements + page * reading->page_values * scalars[reading->scalar].size;
        if (reading->run_at) {
            copy_band(reading, page, band, elements);
        } else {
            TRY(tiff_go_to(tiff, reading->places[tiff_page_number(reading, page)]));
            TRY(tiff_unpack_band(reading, band, elements));
        }
        at += band.end - band.start;
    }
    return 0;
}

static int take_share(void *argument, uint64_t index)
{
    struct share share = *(const struct share *)argument;
    share.index = index;
    return with_tiff(share.reading.file, unpack_share, &share);
}

static int read_file(TIFF *tiff, void *argument)
{
    struct decoding *decoding = argument;
    struct share share = {.reading = {.file = decoding, .tiff = tiff}};
    struct part part = {0};
    uint64_t first = TIFFCurrentDirOffset(tiff);
    int found = tiff_find_page(tiff, false);
    TRY(found);
    /* A file of nothing but reduced pages gives its first. */
    if (!found)
        TRY(tiff_go_to(tiff, first));
    int result =
        tiff_survey(&share.reading, &part.content.form) ?: decoding_add(decoding, &part, &share.elements);
    if (share.elements) {
        uint64_t worth = divide_up(form_bytes(&part.content.form), BYTES_FOR_A_THREAD);
        share.threads = (unsigned)MIN(MIN(core_count(), THREADS_MAX), worth);
        result = parallel_for(share.threads, share.threads, take_share, &share);
    }
    free(share.reading.places);
    return result;
}

int decode_tiff(struct decoding *decoding)
{
    if (!decoding_starts_with(decoding, "II*\0", 4) && !decoding_starts_with(decoding, "MM\0*", 4) &&
        !decoding_starts_with(decoding, "II+\0", 4) && !decoding_starts_with(decoding, "MM\0+", 4))
        return fail(EINVAL, "bad TIFF: its signature is wrong, so it is another format or was damaged");
    if (decoding->step == CHECK_START)
        return 0;
    TIFFSetErrorHandler(on_error);
    TIFFSetWarningHandler(on_warning);
    return with_tiff(decoding, read_file, decoding);
}
