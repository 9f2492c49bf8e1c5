/* "TYPE SHAPE LAYOUT VALUE", as commands spell them. What is accepted must print as text that means the same.
 */
#include "gpu/shape/form.h"
#include "gpu/shape/print.h"
#include "tests/fuzz/fuzz.h"

#include <math.h>

static void check_shape_name(const struct shape *shape, struct shape_name name)
{
    struct shape again;
    assert(shape_parse(name.text, &again) == 0 && shape_equal(shape, &again));
}

static void check_value(struct type type, const char *text)
{
    _Alignas(16) char element[ELEMENT_MAX], again[ELEMENT_MAX], printed[VALUE_TEXT_MAX];
    if (!ACCEPTED(element_parse(type, text, element)))
        return;
    scalar_print(type.scalar, element, printed);
    if (scalars[type.scalar].family == COMPLEX || isnan(scalar_load(type.scalar, element)))
        return;
    assert(element_parse(type, printed, again) == 0 &&
           memcmp(element, again, scalars[type.scalar].size) == 0);
}

static void check_words(char *rest)
{
    struct type type, type_again;
    struct shape shape;
    uint8_t layout;
    if (!ACCEPTED(type_parse(strsep(&rest, " "), &type)) || !rest)
        return;
    assert(type_parse(type_name(type).text, &type_again) == 0 && type_equal(type, type_again));
    if (!ACCEPTED(shape_parse(strsep(&rest, " "), &shape)) || !rest)
        return;
    check_shape_name(&shape, shape_name(&shape));
    check_shape_name(&shape, shape_numpy(&shape));
    if (!ACCEPTED(layout_parse(strsep(&rest, " "), &layout)) || !rest)
        return;
    struct form form = form_make(type, &shape, layout);
    assert(form_span(&form) >= form_bytes(&form));
    check_value(type, rest);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = text_of(data, size);
    check_words(text);
    free(text);
    return 0;
}
