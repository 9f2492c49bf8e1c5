/* The JSON of a model's index or header, as a client scans it. What Jansson accepts must scan the same. */
#include "tools/client/scan.h"

#include "tests/fuzz/fuzz.h"

#include <jansson.h>

static int check_member(struct scan *scan, struct scanned key, void *object)
{
    const json_t *value = json_object_getn(object, key.bytes, key.size);
    assert(value || !json_is_object((json_t *)object));
    if (!json_is_string(value))
        return scan_past_value(scan);
    struct scanned string;
    TRY(scan_string(scan, &string));
    assert(string.size == json_string_length(value));
    assert(memcmp(string.bytes, json_string_value(value), string.size + 1) == 0);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = text_of(data, size);
    json_t *object = json_loads(text, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, NULL);
    bool good = ACCEPTED(scan_object(&(struct scan){text, 0}, check_member, object));
    assert(good || !json_is_object(object));
    json_decref(object);
    free(text);
    return 0;
}
