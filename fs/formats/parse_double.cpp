// std::from_chars takes no plus sign, and gives no value that is out of range.
#include "fs/formats/parse_double.h"

#include <charconv>
#include <cstdlib>
#include <string>

double parse_double(const char *text, const char *end)
{
    double value;
    if (std::from_chars(text + (*text == '+'), end, value).ec == std::errc())
        return value;
    return std::strtod(std::string(text, end).c_str(), nullptr);
}
