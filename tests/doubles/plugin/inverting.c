/* A plugin for libhdf5, whose filter inverts each byte. Like bzip2's, it does not know how large a chunk is.
 */
#include <H5PLextern.h>

#define FILTER_ID 444

static size_t invert(unsigned flags, size_t count, const unsigned values[], size_t size,
                     size_t *room, /* NOLINT(readability-non-const-parameter) */
                     void **bytes)
{
    (void)flags, (void)count, (void)values, (void)room;
    for (size_t i = 0; i < size; i++)
        ((unsigned char *)*bytes)[i] ^= 0xff;
    return size;
}

H5PL_type_t H5PLget_plugin_type(void)
{
    return H5PL_TYPE_FILTER;
}

const void *H5PLget_plugin_info(void)
{
    static const H5Z_class2_t filter = {H5Z_CLASS_T_VERS, FILTER_ID, 1, 1, "inverting", NULL, NULL, invert};
    return &filter;
}
