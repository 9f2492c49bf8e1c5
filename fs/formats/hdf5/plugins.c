/* Finding the function of a filter's plugin. libhdf5 would call it, but then takes whatever lies in memory
 * after a chunk that unpacks short. */
#include "fs/formats/hdf5/dataset.h"

#include <dlfcn.h>
#include <link.h>

static const H5Z_class2_t *filter_in(const char *path)
{
    void *library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    if (!library)
        return NULL;
    H5PL_type_t (*get_type)(void) = dlsym(library, "H5PLget_plugin_type");
    const void *(*get_info)(void) = dlsym(library, "H5PLget_plugin_info");
    dlclose(library);
    return get_type && get_info && get_type() == H5PL_TYPE_FILTER ? get_info() : NULL;
}

/* libhdf5 loads the plugin when it is asked about the filter, and keeps it. */
plugin_function *hdf5_find_plugin(unsigned id)
{
    if (H5Zfilter_avail((H5Z_filter_t)id) <= 0)
        return NULL;
    for (const struct link_map *loaded = _r_debug.r_map; loaded; loaded = loaded->l_next) {
        const H5Z_class2_t *filter = filter_in(loaded->l_name);
        if (filter && filter->version == H5Z_CLASS_T_VERS && filter->id == (H5Z_filter_t)id)
            return filter->filter;
    }
    return NULL;
}
