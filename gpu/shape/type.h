/* Element types: their names, sizes and values. */
#pragma once

#include "common/base.h"

/* Records hold these numbers, so a new type takes the next one. */
enum scalar {
    U8 = 0,
    I8 = 1,
    U16 = 2,
    I16 = 3,
    U32 = 4,
    I32 = 5,
    U64 = 6,
    I64 = 7,
    F16 = 8,
    BF16 = 9,
    F32 = 10,
    F64 = 11,
    BOOL = 12,
    C64 = 13,
    C128 = 14,
    F8E4M3 = 15,
    F8E5M2 = 16,
    F8E4M3Z = 17, /* "fnuz": the bias is one more, and the only NaN is where -0 would be */
    F8E5M2Z = 18,
    F8E8M0 = 19, /* a power of two */
    F6E2M3 = 20,
    F6E3M2 = 21,
    F4E2M1 = 22,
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

static inline enum scalar complex_part(enum scalar scalar)
{
    return scalar == C64 ? F32 : F64;
}

/* Fails, naming `command`, for complex and packed types. */
int type_check_computable(struct type type, const char *command);

/* Fails, naming `command`, for packed types, whose values cannot be loaded or printed. */
int type_check_unpacked(struct type type, const char *command);

/* Parses one value, or one for each channel, into an element. A value that the type cannot hold fails. */
int element_parse(struct type type, const char *text, void *element);

/* A complex value gives its real part. */
double scalar_load(enum scalar scalar, const void *value);
/* Likewise for many, and much more quickly. */
void scalars_load(enum scalar scalar, const char *values, size_t count, double *to);
/* Of a value of up to 8 bytes. A signed one has its sign extended. */
uint64_t scalar_bits(enum scalar scalar, const void *value);
