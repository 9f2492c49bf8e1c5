/* The one program that has libhdf5. The server starts it as the worker that decodes `.as/DIR.h5`, and `gpufs
 * import` becomes it, with the words FILE DATASET INDEX DEST, and then --sparse if that was given. */
#include "gpu/worker/main.h"
#include "fs/formats/hdf5/dataset.h"
#include "fs/transfer/decoder.h"
#include "tools/base/files.h"
#include "tools/base/report.h"
#include "tools/importer/upload.h"

#include <locale.h>

static int serve(void)
{
    static decoder *const decoders[] = {[IMPORT_HDF5] = decode_hdf5};
    hdf5_start(true);
    return serve_decodes_by(decoders);
}

/* Those who may not read the file may not read the buffer. */
static int import(const char *file, const char *dataset, const char *index, const char *target, bool sparse)
{
    struct stat status;
    if (stat(file, &status) < 0)
        return fail_errno("%s", file);
    AUTO(upload_clear)
    struct upload upload = {
        .path = target, .mode = (status.st_mode & DEFFILEMODE) | S_IRUSR | S_IWUSR, .sparse = sparse};
    if (import_kind_of(file) == IMPORT_TIFF)
        return import_pages(file, index, &upload);
    return import_hdf5(file, dataset, index, &upload);
}

int main(int count, char **words)
{
    if (count < 6 || strcmp(words[1], "import") != 0)
        return worker_main(DECODER, serve);
    setlocale(LC_CTYPE, "C.UTF-8");
    if (import(words[2], words[3], words[4], words[5], count > 6) == 0)
        return 0;
    error_set("cannot import %.300s: %s", words[2], error_text());
    return complain();
}
