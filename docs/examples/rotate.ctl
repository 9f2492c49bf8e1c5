# Turns the top left 512x512 of the RGB picture `photo` by 30 degrees, through a texture. Makes `rotated`.
# CUDA has no array of three channels, so the texture gets a fourth.
alloc texture u8x4 512x512 layout=array
map texture = @c < 3 ? photo(@x, @y, @c) : 255
alloc rotated u8x4 512x512
run rotate.cu:rotate over=rotated texlinear:texture rotated pitch:rotated width:rotated height:rotated 30
