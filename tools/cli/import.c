/* `gpufs import`: takes FILE[:DATASET][INDEX] apart, and has the importer or `.as/` read the file. */
#include "fs/transfer/formats.h"
#include "gpu/shape/slice.h"
#include "tools/cli/cli.h"
#include "tools/cli/copying.h"
#include "tools/cli/place.h"

#include <getopt.h>

struct source {
    char *file, *dataset, *index; /* the last two may be empty */
};

static void source_clear(struct source *source)
{
    free(source->file);
    free(source->dataset);
    free(source->index);
}

/* A file's own name may have colons and brackets, so FILE is the longest start that names one. A dataset's
 * may have brackets too, which are its own unless they read as an index. */
static int split(const char *text, struct source *source)
{
    size_t length = strlen(text);
    source->file = copy_text(text);
    for (; length > 0; length--) {
        source->file[length] = '\0';
        if (strchr(":[", text[length]) && access(source->file, F_OK) == 0)
            break;
    }
    const char *rest = text + length + (text[length] == ':'), *index = rest;
    while (*index && text[length] == ':' && slice_index_length(index) != strlen(index))
        index++;
    source->dataset = format("%.*s", (int)(index - rest), rest);
    source->index = copy_text(index);
    if (length == 0 && access(text, F_OK) < 0)
        return fail_errno("%s", text);
    return is_directory(source->file) ? fail(EISDIR, "%s is a directory", source->file) : 0;
}

/* In a directory, the buffer is named for the dataset, or else for the file. An archive's own directory is
 * replaced, as by an import through `.as/`. */
static char *target_of(const struct source *source, char *destination, bool is_archive)
{
    bool ends_in_slash = *destination && destination[strlen(destination) - 1] == '/';
    if (!is_directory(destination) || (is_archive && !ends_in_slash && *basename(destination) != '.'))
        return realpath(destination, NULL) ?: copy_text(destination);
    strip_slashes(source->dataset);
    const char *file = basename(source->file), *dot = strrchr(file, '.');
    AUTO_FREE char *stem =
        format("%.*s", (int)(dot && dot > file ? (size_t)(dot - file) : strlen(file)), file);
    return join_path(destination, *basename(source->dataset) ? basename(source->dataset) : stem);
}

int cli_import(int count, char **words)
{
    int sparse = false, option;
    const struct option options[] = {{"sparse", no_argument, &sparse, true}, {0}};
    while ((option = getopt_long(count, words, "", options, NULL)) == 0)
        continue;
    if (option != -1 || count - optind != 2)
        return EXIT_USAGE;
    AUTO(source_clear) struct source source = {0};
    TRY(split(words[optind], &source));
    enum import_kind kind = import_kind_of(source.file);
    bool is_hdf5 = kind == IMPORT_HDF5 || kind == NO_IMPORT;
    if (!is_hdf5 && (*source.dataset || (*source.index && kind != IMPORT_TIFF)))
        return fail(EINVAL, "%s: only an HDF5 file has datasets, and only that or a TIFF takes an index",
                    words[optind]);
    AUTO_FREE char *target =
        target_of(&source, words[optind + 1], !is_hdf5 && file_formats[kind].placement == REPLACE_DIRECTORY);
    struct place place;
    TRY(place_of(target, &place));
    if (place.view || !*place.name)
        return fail(EINVAL, "%s is no place for a buffer: name one in a directory of the mount", target);
    if (is_hdf5 || *source.index)
        return become_importer((char *[]){"gpufs", "import", source.file, source.dataset, source.index,
                                          target, sparse ? "--sparse" : NULL, NULL});
    AUTO_FREE char *view = format("%s/.as/%s%s", place.directory, place.name, strrchr(source.file, '.'));
    return put_file(source.file, view);
}
