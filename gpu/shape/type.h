/* Element types: their names, sizes and values. */
#pragma once

#include "common/base.h"

enum scalar {
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    U64,
    I64,
    F16,
    BF16,
    F32,
    F64,
    BOOL,
    C64,
    C128,
    F8E4M3,
    F8E5M2,
    F8E4M3Z, /* "fnuz": the bias is one more, and the only NaN is where -0 would be */
    F8E5M2Z,
    F8E8M0, /* a power of two */
    F6E2M3,
    F6E3M2,
    F4E2M1,
    SCALARS
};

/* The letters are NumPy's. */
enum family { UNSIGNED = 'u', SIGNED = 'i', FLOATING = 'f', BOOLEAN = 'b', COMPLEX = 'c' };

struct scalar_facts {
    /* Clients keep 7 bytes of it, and take its first number for the bits of a channel. */
    const char *name;
    unsigned size;
    enum family family;
    int exponent_bits; /* of a float narrower than f32 */
    /* Values narrower than a byte come this many at a time, to fill `size`. Shapes count such groups, which
     * have no channels, so only what reads a value need know. It is 0 for other types. */
    unsigned packed;
};
extern const struct scalar_facts scalars[SCALARS];

struct type {
    uint8_t scalar, channels;
};

#define ELEMENT_MAX 64
#define VALUE_TEXT_MAX 64

struct type_name {
    char text[12];
};

int type_parse(const char *text, struct type *type);
struct type_name type_name(struct type type);

static inline unsigned type_size(struct type type)
{
    return scalars[type.scalar].size * type.channels;
}

static inline bool type_equal(struct type a, struct type b)
{
    return a.scalar == b.scalar && a.channels == b.channels;
}

static inline bool type_has_doubles(struct type type)
{
    return type.scalar == F64 || type.scalar == C128;
}

/* Fails, naming `command`, for complex and packed types. */
int type_check_computable(struct type type, const char *command);

/* Fails, naming `command`, for packed types, which scalar_load() and scalar_print() do not take. */
int type_check_unpacked(struct type type, const char *command);

/* Parses one value, or one for each channel, into an element. A value that the type cannot hold fails. */
int element_parse(struct type type, const char *text, void *element);

/* A complex value gives its real part. */
double scalar_load(enum scalar scalar, const void *value);

/* Writes digits enough to read the value back, and returns their number. */
int scalar_print(enum scalar scalar, const void *value, char text[VALUE_TEXT_MAX]);
