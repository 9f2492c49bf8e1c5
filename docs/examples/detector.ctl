# Finds spots in a detector's `frame`, given its `dark` frame. Makes spots.csv, with a line `x, y, value` for each.
map clean:f32 = frame - dark
map signal = clean > 100 ? clean : 0
points signal spots.csv where signal > max(max(signal(@x-1,@y), signal(@x+1,@y)), max(signal(@x,@y-1), signal(@x,@y+1)))
