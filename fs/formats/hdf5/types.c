/* The types are those that h5py reads as NumPy's numbers. */
#include "fs/formats/hdf5/dataset.h"

#include <strings.h>

static hid_t make_integer(size_t size, bool is_signed)
{
    hid_t type = H5Tcopy(H5T_STD_U8LE);
    H5Tset_precision(type, 8 * size);
    H5Tset_sign(type, is_signed ? H5T_SGN_2 : H5T_SGN_NONE);
    return type;
}

static hid_t make_float(size_t size)
{
    hid_t type = H5Tcopy(size == 8 ? H5T_IEEE_F64LE : H5T_IEEE_F32LE);
    if (size == 2) {
        H5Tset_fields(type, 15, 10, 5, 0, 10);
        H5Tset_size(type, 2);
        H5Tset_ebias(type, 15);
    }
    return type;
}

/* Whether it has two members, and each of their names starts so. */
static bool has_members(hid_t type, const char *first, const char *second)
{
    bool has = H5Tget_nmembers(type) == 2;
    for (unsigned i = 0; has && i < 2; i++) {
        char *name = H5Tget_member_name(type, i);
        const char *start = i ? second : first;
        has = name && strncasecmp(name, start, strlen(start)) == 0;
        H5free_memory(name);
    }
    return has;
}

/* libhdf5 converts members by their names. */
static hid_t make_complex(hid_t stored, size_t size)
{
    AUTO_HDF5 hid_t half = make_float(size / 2);
    hid_t type = H5Tcreate(H5T_COMPOUND, size);
    for (unsigned i = 0; i < 2; i++) {
        char *name = H5Tget_member_name(stored, i);
        H5Tinsert(type, name, i * size / 2, half);
        H5free_memory(name);
    }
    return type;
}

static bool is_complex(hid_t type)
{
    return (has_members(type, "r", "i") && H5Tget_member_class(type, 0) == H5T_FLOAT &&
            H5Tget_member_class(type, 1) == H5T_FLOAT &&
            H5Tget_member_offset(type, 1) * 2 == H5Tget_size(type));
}

static bool is_boolean(hid_t type)
{
    unsigned char values[2];
    return H5Tget_size(type) == 1 && has_members(type, "FALSE", "TRUE") &&
           H5Tget_member_value(type, 0, values) >= 0 && H5Tget_member_value(type, 1, values + 1) >= 0 &&
           values[0] == 0 && values[1] == 1;
}

/* Returns 0 for what is no number. */
static enum family family_of(hid_t type)
{
    H5T_class_t class = H5Tget_class(type);
    if (class == H5T_ENUM && is_boolean(type))
        return BOOLEAN;
    if (class == H5T_INTEGER || class == H5T_ENUM)
        return H5Tget_sign(type) == H5T_SGN_2 ? SIGNED : UNSIGNED;
    if (class == H5T_FLOAT)
        return FLOATING;
    return class == H5T_COMPOUND && is_complex(type) ? COMPLEX : 0;
}

int hdf5_choose_type(hid_t stored, enum scalar *scalar, hid_t *type)
{
    enum family family = family_of(stored);
    size_t size = H5Tget_size(stored);
    /* f32 holds any other float of two bytes, such as bfloat16. */
    if (family == FLOATING && size == 2 && H5Tget_ebias(stored) != 15)
        size = 4;
    for (*scalar = 0; scalars[*scalar].family != family || scalars[*scalar].size != size; ++*scalar)
        if (*scalar == C128)
            return fail(ENOTSUP, "it holds %s, and not numbers of up to 64 bits",
                        H5Tget_class(stored) == H5T_STRING ? "text" : "values of another kind");
    if (family == BOOLEAN)
        *type = H5Tcopy(stored);
    else if (family == FLOATING)
        *type = make_float(size);
    else if (family == COMPLEX)
        *type = make_complex(stored, size);
    else
        *type = make_integer(size, family == SIGNED);
    return hdf5_check(*type);
}
