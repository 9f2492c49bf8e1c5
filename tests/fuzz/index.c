/* Indices, as "SHAPE TYPE [INDEX]...". A slice must stay inside its buffer. */
#include "gpu/shape/slice.h"
#include "tests/fuzz/fuzz.h"

static void check(const struct form *whole, const char *indices)
{
    struct form part = *whole;
    if (!ACCEPTED(slice_apply(&part, indices, 0)))
        return;
    assert(form_bytes(&part) <= form_bytes(whole) && form_span(&part) <= form_span(whole));
    if (form_bytes(&part) > 0)
        assert(form_reach(&part, NO_PERIOD).begin >= 0 && forms_may_overlap(&part, whole));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = text_of(data, size), *rest = text;
    struct shape shape;
    struct type type;
    if (ACCEPTED(shape_parse(strsep(&rest, " "), &shape)) && rest &&
        ACCEPTED(type_parse(strsep(&rest, " "), &type)) && rest) {
        /* No device holds more. */
        uint64_t span = PITCH_ALIGNMENT;
        for (unsigned axis = 0; axis < AXES_MAX; axis++)
            span = size_mul(span, MAX(shape.size[axis], 1));
        for (enum layout layout = LINEAR; span <= BYTES_MAX && layout <= PITCHED; layout++) {
            struct form whole = form_make(type, &shape, layout);
            check(&whole, rest);
        }
    }
    free(text);
    return 0;
}
