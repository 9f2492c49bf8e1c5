/* Reading TIFF files, through libtiff: giving it the file, and hearing what it finds wrong. */
#include "fs/formats/tiff_reading.h"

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
static struct {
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

static int go_to_page(TIFF *tiff, tdir_t directory)
{
    tiff_listen(TIFF_FIELDS);
    return tiff_check(TIFFSetDirectory(tiff, directory));
}

static int read_file(struct decoding *decoding, TIFF *tiff)
{
    struct reading reading = {.file = decoding, .tiff = tiff};
    struct part part = {0};
    unsigned char *elements;
    int found = tiff_find_page(tiff, false);
    TRY(found);
    /* A file of nothing but reduced pages gives its first. */
    if (!found)
        TRY(go_to_page(tiff, 0));
    tdir_t first = TIFFCurrentDirectory(tiff);
    TRY(tiff_survey(&reading, &part.content.form));
    part.big_endian = reading.run_at && TIFFIsBigEndian(tiff);
    TRY(decoding_add(decoding, &part, &elements));
    if (!elements)
        return 0;
    if (reading.run_at) {
        memcpy(elements, decoding->bytes + reading.run_at, form_bytes(&part.content.form));
        return 0;
    }
    TRY(go_to_page(tiff, first));
    for (uint64_t page = 0; page < reading.pages; page++) {
        if (page > 0)
            TRY(tiff_check(tiff_find_page(tiff, true) > 0));
        TRY(tiff_unpack_page(&reading, elements + page * reading.page_values * scalars[reading.scalar].size));
    }
    return 0;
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
    tiff_listen(TIFF_FIELDS);
    struct source source = {.file = decoding};
    TIFF *tiff = TIFFClientOpen("", "r", &source, read_source, read_source, seek_source, close_source,
                                source_size, NULL, NULL);
    int result = tiff_check(tiff != NULL) ?: read_file(decoding, tiff);
    if (tiff)
        TIFFClose(tiff);
    return source.cut ? fail(ENODATA, "bad TIFF: it is cut short") : result;
}
