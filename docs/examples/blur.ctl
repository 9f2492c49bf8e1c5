# Blurs the RGB picture `photo` with the kernel in blur.cu. Makes `blurred`.
copy photo blurred
run blur.cu:blur over=photo block=16x16 photo blurred pitch:photo width:photo height:photo
