# The Mandelbrot set, computed by one line. Makes mandelbrot.png.
alloc steps u8 900x600
map steps = [&]{ float a = 0, b = 0; int n = 0; for (; n < 64 && a*a + b*b <= 4; n++) { float t = a*a - b*b + 3.0*@x/@w - 2; b = 2*a*b + 2.0*@y/@h - 1; a = t; } return n; }()
png steps mandelbrot.png range=auto cmap=viridis
