/* The header of a saved file, and the server's making of a tree from it. No fuzzer could find the header's
 * checksum, so an input is also taken as a line of tensors and then the lines of a tree, and sealed here. */
#include "fs/formats/saved.h"
#include "fs/formats/checksum.h"
#include "fs/transfer/import.h"
#include "tests/fuzz/server.h"

#include <jansson.h>

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc;
    start_server(*argv);
    return 0;
}

static bool read_tree(const struct blob *file, struct manifest *tree)
{
    int64_t result;
    if (!ACCEPTED(result = header_end(file->bytes, file->size)) || (uint64_t)result > file->size)
        return false;
    return ACCEPTED(result = saved_parse(file->bytes, (size_t)result, tree)) && result == 1;
}

/* Whatever is read can be written, and then reads as the same tree. */
static void write_and_read(const struct manifest *tree)
{
    struct blob first, second;
    struct manifest again = {0};
    assert(saved_describe(tree, 0, 0, &first) == 0 && read_tree(&first, &again) &&
           again.count == tree->count);
    assert(saved_describe(&again, first.size, 0, &second) == 0 &&
           memcmp(first.bytes, second.bytes, first.size) == 0);
    manifest_clear(&again);
    blob_clear(&first);
    blob_clear(&second);
}

/* The buffers stay zeros, and their checksums are waived. */
static void make_tree(struct manifest *tree)
{
    begin_input();
    struct user *user = user_of(&caller);
    struct import *import;
    assert(import_begin(directory, "restored", IMPORT_RESTORE, user, 0, &import) == 0);
    import->install.saved = true;
    AUTO_CLOSE int entries = manifest_send(tree);
    if (ACCEPTED(import_lay_out(import, entries))) {
        for (size_t i = 0; i < import->manifest.count; i++)
            import->manifest.parts[i].kept.checksum = 0;
        assert(import_finish(import) == 0);
    }
    assert(HASH_COUNT(device_directory->directory.entries) == 1);
    assert((directory_find(directory, "restored") != NULL) == (import->state.stage == INSTALLED));
    import_free(import);
    user_unref(user);
    end_input();
}

static void restore(const struct blob *file)
{
    struct manifest tree = {0};
    if (read_tree(file, &tree)) {
        write_and_read(&tree);
        make_tree(&tree);
    }
    manifest_clear(&tree);
}

static void seal(const char *tensors, json_t *lines, struct blob *file)
{
    char *quoted = must(json_dumps(lines, JSON_ENCODE_ANY));
    char *rest = format("\",\"gpufs.tree\":%s}%s%s}", quoted, *tensors ? "," : "", tensors);
    file->bytes = format("%8s" SAVED_START "1\"," SAVED_CHECKSUM_KEY "%016" PRIx64 "%s", "",
                         checksum_of(rest, strlen(rest), 0), rest);
    file->size = strlen(file->bytes);
    memcpy(file->bytes, &(uint64_t){file->size - sizeof(uint64_t)}, sizeof(uint64_t));
    free(rest);
    free(quoted);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    restore(&(struct blob){(char *)data, size});
    char *text = text_of(data, size), *rest = text, *tensors = strsep(&rest, "\n");
    json_t *lines = json_string(rest);
    if (lines) {
        struct blob file;
        seal(tensors, lines, &file);
        restore(&file);
        blob_clear(&file);
    }
    json_decref(lines);
    free(text);
    return 0;
}
