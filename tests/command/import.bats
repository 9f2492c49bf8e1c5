#!/usr/bin/env bats
# `gpufs import`, against h5py, NumPy and tifffile.
load ../lib
load ../support/mounted

# IMPORT_ROUNDS lengthens this.
@test "any slice of a dataset imports, whatever its type, byte order, chunks and filters" {
    py <<'PY'
from detector import *
from importing import *
def by_h5py(**options):
    return lambda file, array, chunks: file.create_dataset("x", data=array, chunks=chunks, **options)
writers = (
    lambda file, array, chunks: file.create_dataset("x", data=array),
    by_h5py(), by_h5py(compression="gzip"), by_h5py(compression="gzip", shuffle=True, fletcher32=True), by_h5py(compression="lzf", shuffle=True),
    lambda file, array, chunks: write_bitshuffled(file, "x", array, chunks),
    lambda file, array, chunks: write_bitshuffled(file, "x", array, chunks, block=136),
    lambda file, array, chunks: write_bitshuffled(file, "x", array, chunks, lz4=False),
    lambda file, array, chunks: write_chunks(create_filtered(file, "x", array, chunks, LZ4, ()), array, pack_lz4),
)
for turn in range(int(os.environ.get("IMPORT_ROUNDS", "1")) * 2 * len(writers)):
    axes = int(rng.integers(1, 5))
    shape = tuple(int(size) for size in rng.integers(1, 30000 ** (1 / axes), axes))
    array = noise(list(DTYPES)[turn % len(DTYPES)], shape)
    array[rng.random(shape) < rng.random()] = 0
    array = array.astype(array.dtype.newbyteorder(rng.choice(["<", ">"])))
    with h5py.File(TMP / "x.h5", "w", libver=("earliest", "v110") if turn % 2 else "v110", userblock_size=turn % 3 * 512) as file:
        writers[turn % len(writers)](file, array, tuple(int(rng.integers(size // 4, size)) + 1 for size in shape))
    for index in ((), random_index(rng, shape)):
        got = imported(f"{TMP}/x.h5:x{spell_index(index)}")
        equal(got, array[index], (turn, index))
        assert got.dtype == array.dtype.newbyteorder("<")
PY
}

@test "a detector's master file imports by its links and its virtual dataset, and says what it lacks" {
    py <<'PY'
from detector import *
from importing import *
frames = rng.poisson(2, (7, 50, 61)).astype("u4")
master = write_master(TMP, frames, per_file=3)
equal(imported(f"{master}:/entry/data"), frames)
equal(imported(f"{master}:/entry/data/data[1:7:2, 5:]"), frames[1:7:2, 5:])
equal(imported(f"{master}:entry/data/data_000002[-1]"), frames[5])
equal(imported(f"{master}:/entry/instrument"), 0.98)
equal(imported(TMP / "data_000003.h5"), frames[6:])
listing = not_imported(master, "5 datasets: name one")
assert "/entry/data/data_000002  u32 3,50,61\n" in listing and "/entry/data  the frames" in listing, listing
not_imported(f"{master}:/entry/nothing", "nothing")
not_imported(f"{master}:/entry/instrument/detector/description", "holds text")
not_imported(f"{master}:/entry/data/data[7]", "out of range")
not_imported(f"{master}:/entry/data/data[::-1]", "forwards")
good = read(second := TMP / "data_000002.h5")
with h5py.File(second, "r+") as file:
    _, chunk = file["entry/data/data"].id.read_direct_chunk((1, 0, 0))
for damaged in (good.replace(chunk, chunk[:12] + b"\x7f" + chunk[13:]), good.replace(chunk, bytes(len(chunk)))):
    write(second, damaged)
    not_imported(f"{master}:/entry/data/data", r"data_000002.h5:/entry/data/data: the chunk at \[1,0,0\] is damaged")
for harm in (lambda: write(second, good[:-100]), second.unlink):
    harm()
    for name in ("data", "data/data", "data/data_000002"):
        not_imported(f"{master}:/entry/{name}", "data_000002.h5")
equal(imported(f"{master}:/entry/data/data[:3]"), frames[:3])
with h5py.File(second, "w") as file:
    file["entry/data/data"] = frames[3:5]
equal(imported(f"{master}:/entry/data/data[:5]"), frames[:5])
not_imported(f"{master}:/entry/data/data", "2,50,61, which does not fit")
with h5py.File(second, "w") as file:
    file.create_dataset("entry/data/data", (3, 50, 61), "u4", chunks=(1, 50, 61))[:2] = frames[3:5]
not_imported(f"{master}:/entry/data", r"data_000002.h5:/entry/data/data: the chunk at \[2,0,0\] was never written")
PY
}

@test "a master file's frames come in their order, and none is left out" {
    py <<'PY'
from detector import *
from importing import *
frames = noise("u16", (6, 4, 5))
def master(*parts, layout=None):
    with h5py.File(TMP / "master.h5", "w") as file:
        for number, part in enumerate(parts, 1):
            if part is not None:
                file[f"entry/data/data_{number:06}"] = part
        if layout:
            file["entry/data"].create_virtual_dataset("data", layout)
    return f"{TMP}/master.h5:/entry/data"
in_turns = h5py.VirtualLayout(frames.shape, frames.dtype)
for turn in range(2):
    in_turns[turn::2] = h5py.VirtualSource(".", f"/entry/data/data_{turn + 1:06}", (3, 4, 5))
equal(imported(master(frames[::2], frames[1::2], layout=in_turns)), frames)
equal(imported(master(frames[:2], frames[2:4], frames[4:5]) + "[1:]"), frames[1:5])
not_imported(master(frames[:2], None, frames[4:]), "data_000001 is followed by data_000003")
not_imported(master(frames[:2], frames[2:3], frames[4:]), "data_000002 has a length of 1, and is not the last")
not_imported(master(frames[:1], frames[2:4]), "data_000001 has a length of 1, and is not the last")
PY
}

# bats test_tags=slow
@test "virtual datasets import as h5py reads them: interleaved, tiled, reshaped, nested and unlimited" {
    py <<'PY'
import h5py
from importing import *
def source(name, array):
    with h5py.File(TMP / name, "w") as file:
        file.create_dataset("x", data=array, compression="gzip", maxshape=(None, *array.shape[1:]))
    return h5py.VirtualSource(name, "x", array.shape, maxshape=(None, *array.shape[1:]))
a, b = source("a.h5", noise("i16", (12, 6, 10))), source("b 2.h5", noise("u8", (12, 6, 10)))
every, all_ = np.s_, h5py.h5s.UNLIMITED
cases = {
    "interleaved": ((24, 6, 10), (every[0::2], a), (every[1::2], b)),
    "tiled": ((12, 15, 20), (every[:, :6, 3:13], a), (every[:, 8:14, ::2], b)),
    "overlapping": ((14, 6, 10), (every[:12], a), (every[2:], b)),
    "reshaped": ((3, 4, 6, 10), (every[:], a)),
    "picked": ((2, 4, 5), (every[0], a[::3, 2, 1::2]), (every[1], b[5, 1:5, :5])),
    "blocks": ((24, 6, 10), (h5py.MultiBlockSlice(0, 6, 4, 3), a), (h5py.MultiBlockSlice(3, 6, 4, 3), b)),
    "nested": ((30, 6, 10), (every[3:27], h5py.VirtualSource(".", "interleaved", (24, 6, 10)))),
    "unlimited": ((24, 6, 10), (every[0:all_:2], a[0:all_]), (every[1:all_:2], b[0:all_])),
    "many": ((100, 10), *((every[i], source(f"{i}.h5", noise("i16", 10))) for i in range(100))),
}
with h5py.File(TMP / "v.h5", "w") as file:
    for name, (shape, *mappings) in cases.items():
        layout = h5py.VirtualLayout(shape, "i4", maxshape=(None, *shape[1:]))
        for place, mapped in mappings:
            layout[place] = mapped
        file.create_virtual_dataset(name, layout, fillvalue=-7)
    layout = h5py.VirtualLayout((12, 60), "i4")
    layout[:] = a
    file.create_virtual_dataset("flat", layout)
with h5py.File(TMP / "v.h5", "r") as file:
    expected = {name: file[name][()] for name in cases}
for name, array in expected.items():
    assert (array != -7).mean() > 0.3, name
    for index in ((), *(random_index(rng, array.shape) for _ in range(int(os.environ.get("IMPORT_ROUNDS", "1"))))):
        equal(imported(f"{TMP}/v.h5:{name}{spell_index(index)}"), array[index], (name, index))
not_imported(f"{TMP}/v.h5:flat", "a.h5:/x has its rows cut anew")
os.remove(TMP / "b 2.h5")
for name in ("interleaved", "nested", "unlimited"):
    not_imported(f"{TMP}/v.h5:{name}", "b 2.h5: No such file")
PY
}

@test "libhdf5 reads other filters, one that it lacks is named, and unwritten chunks need --sparse" {
    py <<'PY'
from detector import *
from importing import *
array = rng.integers(0, 99, (6, 500)).astype("i4")
write(TMP / "raw", array.tobytes())
with h5py.File(TMP / "x [1]:.nxs", "w") as file:
    file.create_dataset("scaled", data=array, scaleoffset=0, chunks=(4, 300))
    write_chunks(create_filtered(file, "strange", array, (2, 500), 333, ()), array, np.ndarray.tobytes)
    file.create_dataset("summed", data=array, fletcher32=True, chunks=(2, 500))
    file["summed"].id.write_direct_chunk((2, 0), file["summed"].id.read_direct_chunk((2, 0))[1][:-1] + b"?")
    file.create_dataset("sparse [mm]", (6, 500), "i4", chunks=(2, 500), compression="gzip", fillvalue=-1)[2:4] = array[2:4]
    file.create_dataset("blank", (3,), "i4", fillvalue=9)
    file.create_dataset("outside", array.shape, "i4", external=[(str(TMP / "raw"), 0, array.nbytes)])
path = f"{TMP}/x [1]:.nxs"
equal(imported(f"{path}:scaled[1:,::7]"), array[1:, ::7])
equal(imported(f"{path}:outside"), array)
os.truncate(TMP / "raw", 100)
not_imported(f"{path}:outside", "raw, which is cut short")
not_imported(f"{path}:strange", "needs the filter 333")
not_imported(f"{path}:summed", r"chunk at \[2,0\] is damaged.*checksum")
not_imported(TMP / "raw", "as HDF5")
not_imported(TMP / "gone.h5", "gone.h5: No such file")
with h5py.File(TMP / "index.h5", "w") as file:
    file.create_dataset("x", data=array, chunks=(6, 250))
key = np.array([0, 250, 0], "u8").tobytes()
write(TMP / "index.h5", read(TMP / "index.h5").replace(key, np.array([6, 250, 0], "u8").tobytes(), 1))
not_imported(TMP / "index.h5", r"chunk at \[0,250\] is damaged")
not_imported(f"{path}:sparse [mm][2:]", r"chunk at \[4,0\] was never written.*--sparse")
not_imported(f"{path}:blank", "/blank was never written.*--sparse")
equal(imported(f"{path}:sparse [mm][2:4]"), array[2:4])
assert run_import(f"{path}:sparse [mm]", ".", "--sparse").returncode == 0
array[:2] = array[4:] = -1
equal(get("sparse [mm]"), array)
equal(imported(f"{path}:blank", "--sparse"), [9, 9, 9])
PY
}

@test "a plugin's chunk must unpack to the size of a chunk" {
    py <<'PY'
from detector import *
from importing import *
array = noise("i32", (6, 500))
with h5py.File(TMP / "x.h5", "w") as file:
    dataset = create_filtered(file, "x", array, (2, 500), 444, ())
    write_chunks(dataset, array, lambda chunk: (~chunk).tobytes())
    dataset.id.write_direct_chunk((4, 0), (~array[4]).tobytes())
os.environ["HDF5_PLUGIN_PATH"] = f"{os.environ['BUILD']}/plugins"
equal(imported(f"{TMP}/x.h5:x[1:4]"), array[1:4])
not_imported(TMP / "x.h5", r"chunk at \[4,0\] is damaged: it does not unpack to the size")
PY
}

@test "a TIFF's pages import one at a time or by a range, and other formats as through .as" {
    py <<'PY'
import tifffile
from importing import *
pages = [noise("u16", (5, 7)), noise("u8", (9, 4, 3)), *noise("f32", (3, 600, 500))]
with tifffile.TiffWriter(TMP / "p.tif") as file:
    for page in pages:
        file.write(page, compression="zlib")
for number in (0, 1, -1):
    equal(imported(f"{TMP}/p.tif[{number}]"), pages[number])
equal(imported(f"{TMP}/p.tif[:1:-2]"), pages[:1:-2])
equal(imported(f"{TMP}/p.tif[2:3]"), pages[2:3])
not_imported(TMP / "p.tif", r"alike.*gpufs import 'FILE\[1\]'")
not_imported(f"{TMP}/p.tif[1:]", r"page \[2\] is 500x600")
not_imported(f"{TMP}/p.tif[5]", "out of range")
not_imported(f"{TMP}/p.tif[5:]", "of its 5 pages")
tifffile.imwrite(TMP / "run.tif", stack := noise("u16", (6, 5, 7)), imagej=True, truncate=True, byteorder=">")
equal(imported(f"{TMP}/run.tif[1::2]"), stack[1::2])
np.save(TMP / "n.npy", stack)
np.savez(TMP / "z.npz", x=stack)
equal(imported(TMP / "n.npy"), stack)
not_imported(f"{TMP}/n.npy[0]", "takes an index")
for source, target, made in (("n.npy", ".", "n"), ("z.npz", ".", "z/x"), ("z.npz", "d", "d/x"), ("z.npz", "d", "d/x")):
    assert run_import(TMP / source, target).returncode == 0
    equal(get(made), stack)
assert os.listdir("d") == ["x"]
assert run_import(TMP / "n.npy", TMP / "outside").returncode == 1
PY
}

# bats test_tags=slow
@test "a large dataset imports in bounded memory, whichever way its chunks lie" {
    py <<'PY'
import h5py
from importing import *
array = np.arange(160 << 20, dtype="u2").reshape(160, 1024, 1024)
array[:, 0, 0] = np.arange(160)
for chunks in ((1, 1024, 1024), (160, 50, 64), (160, 1024, 3), None):
    with h5py.File(TMP / "x.h5", "w") as file:
        file.create_dataset("x", data=array, chunks=chunks)
    # Its windows grow with the cores.
    script = f"taskset -c {min(os.sched_getaffinity(0))} \"$GPUFS\" import '{TMP}/x.h5[:,1:]' a & " + """
        while peak=$(grep -s VmHWM /proc/$!/status); do last=$peak; sleep 0.02; done; wait $! && echo $last"""
    peak = int(subprocess.run(["bash", "-c", script], capture_output=True, check=True).stdout.split()[1]) * 1024
    assert peak < array.nbytes / 3 or sanitized(), (chunks, peak)
    assert np.array_equal(get("a"), array[:, 1:])
PY
}
