/* mount.conf, read and then printed. */
#include "tools/mount/config.h"
#include "tests/fuzz/fuzz.h"

static bool parse(struct mount_options *options, const void *text, size_t size)
{
    FILE *file = must(fmemopen((void *)text, size, "r"));
    config_defaults(options);
    bool parsed = ACCEPTED(config_parse(options, file, "mount.conf"));
    fclose(file);
    return parsed;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct mount_options options;
    if (parse(&options, data, size)) {
        assert(options.device.size.percent <= 100 && options.device.kernel_timeout >= 0);
        struct blob printed;
        FILE *out = blob_open(&printed);
        config_print(&options, out);
        fclose(out);
        blob_clear(&printed);
    }
    config_free(&options);
    return 0;
}
