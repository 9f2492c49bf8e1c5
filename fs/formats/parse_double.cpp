// std::from_chars takes no plus sign, and gives no value that is out of range.
#include "fs/formats/parse_double.h"

#include <charconv>
#include <cstdlib>

double parse_double(const char *text, const char *end)
{
    double value;
    return std::from_chars(text, end, value).ec == std::errc() ? value : std::strtod(text, nullptr);
}
