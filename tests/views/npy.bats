#!/usr/bin/env bats
# NumPy files in and out: .as/NAME.npy.
load ../lib
load ../support/mounted

@test "every type imports in either byte order and either axis order, and exports again" {
    py <<'PY'
for type_name in DTYPES:
    data = noise(type_name, (3, 4, 5))
    for byte_order in "<>":
        for axis_order in "CF":
            np.save(".as/a.npy", data.astype(data.dtype.newbyteorder(byte_order), order=axis_order))
            assert read("a") == data.tobytes(), (type_name, byte_order, axis_order)
            assert [info("a")[key] for key in ("type", "shape", "layout")] == [type_name, "3,4,5", "linear"]
    back = np.load(".as/a.npy")
    equal(back, data)
    assert back.dtype == data.dtype
PY
}

@test "scalars, empty arrays and up to eight axes go both ways" {
    py <<'PY'
for shape in ((), (0,), (3, 0, 2), (1,), (7,), (2, 1, 3, 1, 2, 2, 1, 3)):
    for order in "CF":
        data = noise("f64", shape)
        np.save(".as/a.npy", data.copy(order))
        equal(get("a"), data)
        equal(np.load(".as/a.npy"), data)
PY
}

@test "large swapped and Fortran arrays import in pieces of any size" {
    py <<'PY'
data = noise("f64", (130, 71, 97))
for variant in (data, data.astype(">f8"), np.asfortranarray(data), np.asfortranarray(data.astype(">f8"))):
    np.save(TMP / "a.npy", variant)
    for size in ("4099", "3M"):
        subprocess.run(["dd", f"if={TMP}/a.npy", "of=.as/a.npy", f"bs={size}", "status=none"], check=True)
        assert read("a") == data.tobytes()
        os.unlink("a")
PY
}

@test "a swapped Fortran array is put right whatever its type, and however long or short its ends" {
    py <<'PY'
for name in ("u8", "i16", "f32", "f64", "c64", "c128"):
    for shape in ((16, 16), (37, 51), (3, 700), (700, 3), (17, 5, 19), (2, 90, 3), (33, 2, 3, 18), (1, 20, 1, 20), (20, 20, 1)):
        data = noise(name, shape)
        np.save(".as/a.npy", np.asfortranarray(data.astype(data.dtype.newbyteorder(">"))))
        assert read("a") == data.tobytes(), (name, shape)
        os.unlink("a")
PY
}

@test "versions 1 to 3, headers of any length, and old spellings import" {
    py <<'PY'
data = noise("i16", (2, 3))
for version in (1, 2, 3):
    with open(".as/a.npy", "wb") as file:
        np.lib.format.write_array(file, data + version, (version, 0))
    equal(get("a"), data + version)
for header, shape in (("{'descr': '<i2', 'fortran_order': False, 'shape': (2L, 3L), }\n", (2, 3)),
                      ("{'descr': '<i2', 'fortran_order': False, 'shape': (6L,), }" + " " * 3000 + "\n", (6,)),
                      ('{"shape":(3,2),"fortran_order":False,"descr":"<i2"}\n', (3, 2))):
    with opened(".as/b.NPY", os.O_WRONLY | os.O_CREAT | os.O_TRUNC) as file:
        for byte in b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header.encode() + data.tobytes():
            os.write(file, bytes([byte]))
    equal(get("b"), data.reshape(shape))
PY
}

@test "a header may spell its type in any way that numpy.load takes, and may hold comments" {
    py <<'PY'
import io
names = "bool int8 uint8 byte ubyte int16 uint16 short ushort int32 uint32 intc uintc int64 uint64 int uint int_ intp uintp"
names += " longlong ulonglong float16 half float32 single float64 double float complex64 csingle complex128 cdouble complex"
for descr in names.split() + [order + code for order in ("", *"<>=|") for code in (*"?bBhHiIlLqQpPefdFD", "u2")]:
    header = f"{{ # by hand, with a }}\r\n\f'descr': '{descr}', 'fortran_order': False, 'shape': (3,)}} # end\n"
    file = b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header.encode() + np.array([1, 0, 77], descr).tobytes()
    write(".as/a.npy", file)
    expected = np.load(io.BytesIO(file))
    equal(get("a"), expected, descr)
    assert get("a").dtype == expected.dtype.newbyteorder("="), descr
PY
}

@test "structured, string and object arrays are refused by name, and bad files leave the old buffer whole" {
    py <<'PY'
import io
def saved(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()
old = put("a", noise("u8", (3, 4)))
good = saved(np.arange(100))
for file, cause in (
    (saved(np.zeros(2, [("x", "f4"), ("y", "i2")])), "structured"), (saved(np.array(["text"])), "string"),
    (saved(np.array([b"text"])), "string"), (saved(np.array([None])), "object"), (saved(np.zeros(2, "M8[s]")), "M8|date"),
    (saved(np.zeros([1] * 9)), "axes"), (good[:-1], "short|end|bytes"), (good[:50], "short|end|header"), (good + b"x", "."),
    (b"not a NumPy file at all", "npy|NumPy"), (good.replace(b"\1\0", b"\x09\0", 1), "version"), (good.replace(b"shape", b"shope"), "."),
):
    refused_import(".as/a.npy", file, cause)
    equal(get("a"), old)
PY
}

@test "channels are a last axis, padding never shows, and narrow floats widen to f32" {
    py <<'PY'
for layout in LAYOUTS:
    data = put(layout, noise("f32", (3, 33, 127, 2)), f"layout={layout}", channels=True)
    equal(np.load(f".as/{layout}.npy"), data)
bits = put("brain", to_bf16(noise("f32", (700, 501))), "layout=pitched", type_name="bf16")
assert np.load(".as/brain.npy").dtype == "f4"
equal(np.load(".as/brain.npy"), from_bf16(bits))
whole = read(".as/brain.npy")
with opened(".as/brain.npy", os.O_RDONLY) as file:
    assert all(os.pread(file, 1001, at) == whole[at : at + 1001] for at in (3, 127, 1133, len(whole) - 7))
bits = put("e5m2", np.arange(256, dtype="u1"), type_name="f8e5m2")
equal(np.load(".as/e5m2.npy"), (bits.astype("u2") << 8).view("f2").astype("f4"))
put("e4m3", np.array([0, 1, 0x38, 0x7E, 0xC4, 0x7F], "u1"), type_name="f8e4m3")
equal(np.load(".as/e4m3.npy"), [0, 2**-9, 1, 448, -3, np.nan])
PY
}

@test "numpy.load maps a view, and sees new contents the next time" {
    py <<'PY'
data = put("a", noise("f32", (600, 701)), "layout=pitched")
equal(np.load(".as/a.npy", mmap_mode="r")[::7, 5:], data[::7, 5:])
ctl("fill a 2")
equal(np.load(".as/a.npy", mmap_mode="r"), np.full(data.shape, 2))
PY
}

# bats test_tags=slow
@test "a 1 GiB array streams in and out through little of the server's own memory" {
    py <<'PY'
idle, block, peak = proc_bytes(server(), "RssAnon"), noise("u32", 4 * MIB), 0
with open(".as/a.npy", "wb") as file:
    np.lib.format.write_array_header_1_0(file, {"descr": ">u4", "fortran_order": False, "shape": (64, block.size)})
    for row in range(64):
        file.write((block + np.uint32(row)).astype(">u4"))
        peak = max(peak, proc_bytes(server(), "RssAnon"))
with open(".as/a.npy", "rb") as file:
    np.lib.format.read_magic(file)
    assert np.lib.format.read_array_header_1_0(file)[0] == (64, block.size)
    for row in range(64):
        assert file.read(block.nbytes) == (block + np.uint32(row)).tobytes()
        peak = max(peak, proc_bytes(server(), "RssAnon"))
assert sanitized() or peak - idle < 256 * MIB, peak - idle
PY
}
