/* Element types: their names, sizes and values. */
#include "gpu/shape/type.h"

#include "gpu/base/text.h"
#include "gpu/kernels/minifloat.h"

#include <ctype.h>

const struct scalar_facts scalars[SCALARS] = {
    [U8] = {"u8", 1, UNSIGNED, 0, 0},           [I8] = {"i8", 1, SIGNED, 0, 0},
    [U16] = {"u16", 2, UNSIGNED, 0, 0},         [I16] = {"i16", 2, SIGNED, 0, 0},
    [U32] = {"u32", 4, UNSIGNED, 0, 0},         [I32] = {"i32", 4, SIGNED, 0, 0},
    [U64] = {"u64", 8, UNSIGNED, 0, 0},         [I64] = {"i64", 8, SIGNED, 0, 0},
    [F16] = {"f16", 2, FLOATING, 5, 0},         [BF16] = {"bf16", 2, FLOATING, 8, 0},
    [F32] = {"f32", 4, FLOATING, 0, 0},         [F64] = {"f64", 8, FLOATING, 0, 0},
    [BOOL] = {"bool", 1, BOOLEAN, 0, 0},        [C64] = {"c64", 8, COMPLEX, 0, 0},
    [C128] = {"c128", 16, COMPLEX, 0, 0},       [F8E4M3] = {"f8e4m3", 1, FLOATING, 4, 0},
    [F8E5M2] = {"f8e5m2", 1, FLOATING, 5, 0},   [F8E4M3Z] = {"f8e4m3z", 1, FLOATING, 4, 0},
    [F8E5M2Z] = {"f8e5m2z", 1, FLOATING, 5, 0}, [F8E8M0] = {"f8e8m0", 1, FLOATING, 8, 0},
    [F6E2M3] = {"f6e2m3", 3, FLOATING, 2, 4},   [F6E3M2] = {"f6e3m2", 3, FLOATING, 3, 4},
    [F4E2M1] = {"f4e2m1", 1, FLOATING, 2, 2},
};

int type_parse(const char *text, struct type *type)
{
    for (unsigned scalar = 0; scalar < SCALARS; scalar++) {
        const char *rest = after_prefix(text, scalars[scalar].name);
        if (!rest || (*rest && (rest[0] != 'x' || rest[1] < '2' || rest[1] > '4' || rest[2])))
            continue;
        unsigned count = *rest ? (unsigned)(rest[1] - '0') : 1, packed = scalars[scalar].packed;
        if (!packed || count == 1 || count == packed) {
            *type = (struct type){(uint8_t)scalar, (uint8_t)(packed ? 1 : count)};
            return 0;
        }
    }
    return fail(EINVAL,
                "bad type \"%s\": expected u8 i8 u16 i16 u32 i32 u64 i64 f16 bf16 f32 f64 bool c64 c128 "
                "f8e4m3 f8e5m2 f8e4m3z f8e5m2z or f8e8m0, with x2, x3 or x4 for channels, or f6e2m3x4 "
                "f6e3m2x4 or f4e2m1x2",
                text);
}

struct type_name type_name(struct type type)
{
    struct type_name name;
    unsigned count = MAX(type.channels, scalars[type.scalar].packed);
    snprintf(name.text, sizeof name.text, count > 1 ? "%sx%u" : "%s", scalars[type.scalar].name, count);
    return name;
}

int type_check_unpacked(struct type type, const char *command)
{
    if (scalars[type.scalar].packed)
        return fail(
            EINVAL,
            "%s does not take %s, whose values are packed: reshape it to u8, or use run with a kernel",
            command, type_name(type).text);
    return 0;
}

int type_check_computable(struct type type, const char *command)
{
    if (scalars[type.scalar].family == COMPLEX)
        return fail(EINVAL, "%s does not take %s: map it with abs, real, imag or arg first", command,
                    scalars[type.scalar].name);
    return type_check_unpacked(type, command);
}

static int fraction_bits(enum scalar scalar)
{
    return (int)scalars[scalar].size * 8 - 1 - scalars[scalar].exponent_bits;
}

uint64_t scalar_bits(enum scalar scalar, const void *value)
{
    bool is_signed = scalars[scalar].family == SIGNED;
    union {
        int8_t i8;
        int16_t i16;
        int32_t i32;
        uint64_t u64;
    } bits;
    switch (scalars[scalar].size) {
    case 1:
        memcpy(&bits, value, 1);
        return is_signed ? (uint64_t)bits.i8 : (uint8_t)bits.i8;
    case 2:
        memcpy(&bits, value, 2);
        return is_signed ? (uint64_t)bits.i16 : (uint16_t)bits.i16;
    case 4:
        memcpy(&bits, value, 4);
        return is_signed ? (uint64_t)bits.i32 : (uint32_t)bits.i32;
    default:
        memcpy(&bits, value, 8);
        return bits.u64;
    }
}

static enum minifloat_style style_of(enum scalar scalar)
{
    assert(!scalars[scalar].packed);
    if (scalar == F8E4M3Z || scalar == F8E5M2Z)
        return MINIFLOAT_FNUZ;
    if (scalar == F8E4M3)
        return MINIFLOAT_FINITE;
    return scalar == F8E8M0 ? MINIFLOAT_POWER : MINIFLOAT_IEEE;
}

double scalar_load(enum scalar scalar, const void *value)
{
    if (scalar == F32 || scalar == C64) {
        float single;
        memcpy(&single, value, sizeof single);
        return single;
    }
    if (scalar == F64 || scalar == C128) {
        double wide;
        memcpy(&wide, value, sizeof wide);
        return wide;
    }
    uint64_t bits = scalar_bits(scalar, value);
    switch (scalars[scalar].family) {
    case SIGNED:
        return (double)(int64_t)bits;
    case FLOATING:
        return minifloat_load((unsigned)bits, scalars[scalar].exponent_bits, fraction_bits(scalar),
                              style_of(scalar));
    default:
        return scalar == BOOL ? bits != 0 : (double)bits;
    }
}

static void load_each(enum scalar scalar, const char *values, size_t count, double *to)
{
    for (size_t i = 0; i < count; i++)
        to[i] = scalar_load(scalar, values + i * scalars[scalar].size);
}

/* Each case is compiled to a loop that knows its type. */
__attribute__((flatten)) void scalars_load(enum scalar scalar, const char *values, size_t count, double *to)
{
#define CASE(known)                                                                                          \
    case known:                                                                                              \
        load_each(known, values, count, to);                                                                 \
        return
    switch (scalar) {
        CASE(U8);
        CASE(U16);
        CASE(I16);
        CASE(I32);
        CASE(F16);
        CASE(BF16);
        CASE(F32);
        CASE(F64);
    default:
        load_each(scalar, values, count, to);
    }
#undef CASE
}

static void store_float(enum scalar scalar, double number, void *value)
{
    if (scalar == F64) {
        memcpy(value, &number, sizeof number);
    } else if (scalar == F32) {
        float single = (float)number;
        memcpy(value, &single, sizeof single);
    } else {
        unsigned bits =
            minifloat_store(number, scalars[scalar].exponent_bits, fraction_bits(scalar), style_of(scalar));
        memcpy(value, &bits, scalars[scalar].size);
    }
}

/* Each parser returns where the value ends, or NULL if the type has no such value. */
static const char *parse_float(enum scalar scalar, const char *text, void *value)
{
    char *end;
    errno = 0;
    double number = strtod(text, &end);
    if (end == text || (errno == ERANGE && isinf(number)))
        return NULL;
    store_float(scalar, number, value);
    if (isfinite(number) && !isfinite(scalar_load(scalar, value)))
        return NULL;
    return end + (*end == 'f');
}

static const char *parse_complex(enum scalar scalar, const char *text, char *value)
{
    enum scalar part = complex_part(scalar);
    char *imaginary = value + scalars[part].size;
    memset(value, 0, scalars[scalar].size);
    const char *end = parse_float(part, text, value);
    if (end && *end == 'j') {
        memset(value, 0, scalars[part].size);
        end = text;
    } else if (!end || (*end != '+' && *end != '-')) {
        return end;
    }
    end = parse_float(part, end, imaginary);
    return end && *end == 'j' ? end + 1 : NULL;
}

static const char *parse_integer(enum scalar scalar, const char *text, void *value)
{
    const char *word = scalar != BOOL ? NULL : after_prefix(text, *text == 't' ? "true" : "false");
    char *end = (char *)word;
    /* A long double holds every 64-bit integer, and lets 1e6 and 0xff through too. */
    long double number = word ? *text == 't' : strtold(text, &end);
    int bits = scalar == BOOL ? 1 : (int)scalars[scalar].size * 8;
    long double low = scalars[scalar].family == SIGNED ? -ldexpl(1, bits - 1) : 0;
    if (end == text || number != floorl(number) || number < low || number >= low + ldexpl(1, bits))
        return NULL;
    uint64_t stored = number < 0 ? (uint64_t)(int64_t)number : (uint64_t)number;
    memcpy(value, &stored, scalars[scalar].size);
    return end;
}

static const char *parse_scalar(enum scalar scalar, const char *text, void *value)
{
    switch (scalars[scalar].family) {
    case FLOATING:
        return parse_float(scalar, text, value);
    case COMPLEX:
        return parse_complex(scalar, text, value);
    default:
        return parse_integer(scalar, text, value);
    }
}

int element_parse(struct type type, const char *text, void *element)
{
    TRY(type_check_unpacked(type, "a fill"));
    size_t size = scalars[type.scalar].size, count = 0;
    const char *cursor = text;
    do {
        char value[ELEMENT_MAX];
        cursor = parse_scalar(type.scalar, cursor + (count > 0), value);
        if (!cursor || (*cursor && *cursor != ','))
            return fail(EINVAL, "bad value \"%s\": not a number that %s can hold", text,
                        scalars[type.scalar].name);
        if (count < type.channels)
            memcpy((char *)element + count * size, value, size);
        count++;
    } while (*cursor);
    if (count != 1 && count != type.channels)
        return fail(EINVAL, "%zu values for %s: expected one, or one for each channel", count,
                    type_name(type).text);
    for (; count < type.channels; count++)
        memcpy((char *)element + count * size, element, size);
    return 0;
}
