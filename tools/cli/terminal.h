/* Drawing a picture on standard output in coloured characters. */
#pragma once

struct picture {
    unsigned char *pixels; /* 8-bit RGBA */
    unsigned width, height;
};

/* Scales it to fit, and uses the colours that TERM and COLORTERM promise. */
void terminal_draw(const struct picture *picture);
