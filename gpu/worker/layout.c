/* Reading the layouts of a kernel's parameters from DWARF. Nothing else tells them: a symbol has only a
 * struct's name, and PTX only its size. */
#include "gpu/worker/compile.h"

#include "gpu/worker/signature.h"

#include <dwarf.h>
#include <elfutils/libdw.h>

/* A parameter, a member or an element that is yet to be printed. */
struct part {
    Dwarf_Die type;
    Dwarf_Word offset;
    unsigned axis; /* of an array: those before it are taken already */
    bool bit_field;
};

struct parts {
    struct part *items;
    size_t count;
};

#define EACH_CHILD(parent, child)                                                                            \
    for (bool more = dwarf_child(parent, child) == 0; more; more = dwarf_siblingof(child, child) == 0)

static bool type_of(Dwarf_Die *die, Dwarf_Die *type)
{
    Dwarf_Attribute attribute;
    return dwarf_formref_die(dwarf_attr_integrate(die, DW_AT_type, &attribute), type) != NULL;
}

/* Looks through typedefs and qualifiers. */
static bool bare_type_of(Dwarf_Die *die, Dwarf_Die *type)
{
    return type_of(die, type) && dwarf_peel_type(type, type) == 0;
}

static Dwarf_Word number_of(Dwarf_Die *die, unsigned name)
{
    Dwarf_Attribute attribute;
    Dwarf_Word value = 0;
    dwarf_formudata(dwarf_attr(die, name, &attribute), &value);
    return value;
}

/* NVIDIA's compilers give an expression, and libdw makes one of g++'s number. */
static Dwarf_Word offset_of(Dwarf_Die *member)
{
    Dwarf_Attribute attribute;
    Dwarf_Op *steps;
    size_t count;
    int failed =
        dwarf_getlocation(dwarf_attr(member, DW_AT_data_member_location, &attribute), &steps, &count);
    return !failed && count == 1 ? steps->number : 0;
}

static bool is_member(Dwarf_Die *die)
{
    return (dwarf_tag(die) == DW_TAG_member && !dwarf_hasattr(die, DW_AT_declaration)) ||
           dwarf_tag(die) == DW_TAG_inheritance;
}

static bool is_empty_base(Dwarf_Die *member)
{
    Dwarf_Die type, child;
    const char *name = dwarf_diename(member) ?: "";
    if ((dwarf_tag(member) != DW_TAG_inheritance && !after_prefix(name, "__b_")) ||
        !bare_type_of(member, &type))
        return false;
    EACH_CHILD (&type, &child)
        if (is_member(&child) && !is_empty_base(&child))
            return false;
    return true;
}

/* As in C, a union is given its first member. */
static size_t add_members(struct parts *parts, Dwarf_Die *type)
{
    size_t count = 0;
    Dwarf_Die child, member;
    EACH_CHILD (type, &child)
        if (is_member(&child) && !is_empty_base(&child) && bare_type_of(&child, &member) &&
            (count == 0 || dwarf_tag(type) != DW_TAG_union_type)) {
            *APPEND(parts->items, parts->count) =
                (struct part){member, offset_of(&child), 0, dwarf_hasattr(&child, DW_AT_bit_size)};
            count++;
        }
    return count;
}

/* The size of one of its items along each axis from `first` on, and so of the whole with 0. */
static Dwarf_Word size_of(Dwarf_Die *type, unsigned first, Dwarf_Word *length, unsigned *axes)
{
    Dwarf_Die child, element;
    if (dwarf_tag(type) == DW_TAG_pointer_type)
        return sizeof(uint64_t);
    if (dwarf_tag(type) != DW_TAG_array_type)
        return number_of(type, DW_AT_byte_size);
    Dwarf_Word unused_length, size = 0;
    unsigned unused_axes = 0;
    if (bare_type_of(type, &element))
        size = size_of(&element, 0, &unused_length, &unused_axes);
    EACH_CHILD (type, &child) {
        Dwarf_Word count = dwarf_hasattr(&child, DW_AT_upper_bound) ? number_of(&child, DW_AT_upper_bound) + 1
                                                                    : number_of(&child, DW_AT_count);
        if (*axes == first)
            *length = count;
        if ((*axes)++ >= first)
            size *= count;
    }
    return size;
}

/* As the demangler spells it. Compilers differ on the names of integers. */
static const char *name_of(Dwarf_Die *type)
{
    static const char *const integers[2][4] = {
        {"unsigned char", "unsigned short", "unsigned int", "unsigned long"},
        {"char", "short", "int", "long"}};
    Dwarf_Word encoding = number_of(type, DW_AT_encoding), size = number_of(type, DW_AT_byte_size);
    bool is_signed = encoding == DW_ATE_signed || encoding == DW_ATE_signed_char;
    bool integer = is_signed || encoding == DW_ATE_unsigned || encoding == DW_ATE_unsigned_char;
    if (dwarf_tag(type) == DW_TAG_base_type && integer && size > 0 && size <= 8)
        return integers[is_signed][__builtin_ctzl(size)];
    return dwarf_diename(type) ?: "an unnamed type";
}

static void print_pointer(Dwarf_Die *pointer, FILE *out)
{
    Dwarf_Die target = *pointer;
    bool constant = false, found;
    while ((found = type_of(&target, &target)) &&
           (dwarf_tag(&target) == DW_TAG_const_type || dwarf_tag(&target) == DW_TAG_volatile_type ||
            dwarf_tag(&target) == DW_TAG_typedef))
        constant |= dwarf_tag(&target) == DW_TAG_const_type;
    if (found && dwarf_tag(&target) == DW_TAG_pointer_type)
        print_pointer(&target, out);
    else
        fputs(found ? name_of(&target) : "void", out);
    fputs(constant ? " const*" : "*", out);
}

static void print_part(struct parts *parts, struct part part, FILE *out)
{
    Dwarf_Word count = 0;
    unsigned axes = 0;
    Dwarf_Word size = size_of(&part.type, part.axis, &count, &axes);
    int tag = dwarf_tag(&part.type);
    const char *name = part.bit_field ? "a bit-field" : name_of(&part.type);
    char kind = LAID_OUT_VALUE;
    if (tag == DW_TAG_array_type) {
        kind = LAID_OUT_ARRAY;
        name = "an array";
        struct part element = {part.type, 0, part.axis + 1, false};
        if (element.axis >= axes && bare_type_of(&part.type, &element.type))
            element.axis = 0;
        *APPEND(parts->items, parts->count) = element;
    } else if (tag == DW_TAG_enumeration_type && !part.bit_field) {
        kind = LAID_OUT_ENUM;
    } else if ((tag == DW_TAG_structure_type || tag == DW_TAG_class_type || tag == DW_TAG_union_type) &&
               size > 0 && !signature_knows(name)) {
        kind = LAID_OUT_STRUCT;
        count = add_members(parts, &part.type);
    }
    fprintf(out, "\n%c %" PRIu64 " %" PRIu64 " %" PRIu64 " ", kind, part.offset, size, count);
    if (tag == DW_TAG_pointer_type)
        print_pointer(&part.type, out);
    else
        fputs(name, out);
}

/* The probe's variable is a pointer to a function with the kernel's parameters. */
static bool find_function(Dwarf_Die *scope, Dwarf_Die *function)
{
    Dwarf_Die child;
    EACH_CHILD (scope, &child) {
        int tag = dwarf_tag(&child);
        if (tag == DW_TAG_variable && strcmp(dwarf_diename(&child) ?: "", "gpufs_kernel_type") == 0)
            return bare_type_of(&child, function) && bare_type_of(function, function);
        if ((tag == DW_TAG_subprogram || tag == DW_TAG_lexical_block) && find_function(&child, function))
            return true;
    }
    return false;
}

static int print_parameters(Dwarf *dwarf, FILE *out)
{
    Dwarf_Die unit, function, child, type;
    bool found = false;
    for (Dwarf_CU *at = NULL; !found && dwarf_get_units(dwarf, at, &at, NULL, NULL, &unit, NULL) == 0;)
        found = find_function(&unit, &function);
    if (!found)
        return fail(EIO, "the compiler did not describe the kernel's parameters");
    struct parts parts = {0};
    EACH_CHILD (&function, &child)
        if (dwarf_tag(&child) == DW_TAG_formal_parameter && bare_type_of(&child, &type))
            *APPEND(parts.items, parts.count) = (struct part){.type = type};
    for (size_t i = 0; i < MIN(parts.count, LAID_OUT_MAX); i++)
        print_part(&parts, parts.items[i], out);
    free(parts.items);
    return 0;
}

int layout_print(const struct blob *image, FILE *out)
{
    AUTO_CLOSE int fd = memfd_of(image->bytes, image->size);
    TRY(fd);
    Dwarf *dwarf = dwarf_begin(fd, DWARF_C_READ);
    int result = dwarf ? print_parameters(dwarf, out)
                       : fail(EIO, "cannot read the compiler's types: %s", dwarf_errmsg(-1));
    dwarf_end(dwarf);
    return result;
}
