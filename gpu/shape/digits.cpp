#include "gpu/shape/digits.h"

#include <charconv>

char *digits_of_signed(char *to, int64_t number)
{
    return std::to_chars(to, to + DIGITS_MAX, number).ptr;
}

char *digits_of_unsigned(char *to, uint64_t number)
{
    return std::to_chars(to, to + DIGITS_MAX, number).ptr;
}

template <class Float> static char *digits_of(char *to, Float number, int few, int all)
{
    char *end = std::to_chars(to, to + DIGITS_MAX, number, std::chars_format::general, few).ptr;
    Float read_back;
    if (std::from_chars(to, end, read_back).ec == std::errc() && read_back == number)
        return end;
    return std::to_chars(to, to + DIGITS_MAX, number, std::chars_format::general, all).ptr;
}

char *digits_of_float(char *to, float number)
{
    return digits_of(to, number, 7, 9);
}

char *digits_of_double(char *to, double number)
{
    return digits_of(to, number, 15, 17);
}
