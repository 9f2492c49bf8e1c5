#!/bin/sh
# detector.sh MASTER.h5 SPOTS.csv [DIR]: lists the spots in a detector's frames, brightest first, with the centroid,
# intensity and size of each. It works in a new directory under DIR, which is /gpu/default unless you give another.
set -eu
work=$(mktemp -d "${3:-/gpu/default}/detector.XXXXXX")
trap 'rm -r "$work"' EXIT
gpufs import "$1:/entry/data" "$work/frames"

# The median of a pixel over the frames is its background, so gaps and hot pixels, which never change, give no spots.
# A spot is five deviations of counting noise above that, and may go on into the next frames.
gpufs ctl "$work" >/dev/null <<'END'
reduce background = median(frames) axis=0
map net:f32 = frames - background
map bright:bool = net > 5 * sqrt(max(background, 1))
label bright labels
END
count=$(gpufs ctl "$work" print 'max(labels)')

# With a bin for each label, a weighted histogram sums over each spot. Those of under three pixels are noise.
bins="bins=$((count + 1)) range=0.5:$((count + 1)).5"
gpufs ctl "$work" <<END
hist labels pixels $bins
hist labels intensity $bins weights=net
map moment:f32 = net * @x
hist labels x $bins weights=moment
map moment = net * @y
hist labels y $bins weights=moment
map moment = net * @z
hist labels frame $bins weights=moment
map x = x / intensity
map y = y / intensity
map frame = frame / intensity
map size:f64 = pixels
map intensity = where(pixels >= 3, intensity, 0)
stack x y frame intensity size columns
sort intensity order descending indices
END
kept=$(gpufs ctl "$work" print 'sum(intensity > 0)')

echo x,y,frame,intensity,pixels >"$work/.as/spots.csv"
gpufs ctl "$work" <<END
resize spots $kept,5
map spots = columns(order(@y), @x)
END
cp "$work/.as/spots.csv" "$2"
