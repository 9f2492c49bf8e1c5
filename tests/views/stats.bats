#!/usr/bin/env bats
# .as/NAME.stats against NumPy.
load ../lib
load ../support/mounted

@test "stats agree with NumPy in every type and layout" {
    py <<'PY'
cases = [(name, "pitched", (37, 1001)) for name in "u8 i8 u16 i16 u32 i32 u64 i64 f16 f32 f64 bool".split()]
for name, layout, shape in cases + [("f32", "linear", (3000017,)), ("f32", "array", (5, 7, 9)), ("f32", "linear", ())]:
    data = put("a", noise(name, shape), f"layout={layout}").astype("f8")
    got, scale = stats("a"), abs(data).max()
    assert list(got) == "count min max mean std sum nan inf".split()
    assert (got["count"], got["nan"], got["inf"]) == (data.size, 0, 0), (name, got)
    close(np.array([got["min"], got["max"]]) / scale, np.array([data.min(), data.max()]) / scale, 1e-3 if name == "f16" else 1e-6, name)
    close(np.array([got["mean"], got["std"], got["sum"] / data.size]) / scale, np.array([data.mean(), data.std(), data.mean()]) / scale, 1e-6, name)
    os.unlink("a")
PY
}

@test "stats cover every channel, and bf16" {
    py <<'PY'
data = put("rgb", noise("u8", (33, 127, 3)), "layout=pitched", channels=True)
assert (stats("rgb")["count"], stats("rgb")["sum"]) == (data.size, data.sum())
values = from_bf16(put("brain", to_bf16(noise("f32", 5000)), type_name="bf16")).astype("f8")
close([stats("brain")["mean"], stats("brain")["std"]], [values.mean(), values.std()])
PY
}

@test "stats take every kind of 8-bit float, as .npy shows it" {
    py <<'PY'
for name in "f8e4m3 f8e5m2 f8e4m3z f8e5m2z f8e8m0".split():
    put(name, np.r_[np.arange(256), 1, 2, 3].astype("u1"), type_name=name)
    data, got = np.load(f".as/{name}.npy").astype("f8"), stats(name)
    finite = data[np.isfinite(data)]
    assert [got[key] for key in ("count", "nan", "inf")] == [finite.size, np.isnan(data).sum(), np.isinf(data).sum()], name
    close([got[key] for key in ("min", "max", "sum", "std")], [finite.min(), finite.max(), finite.sum(), finite.std()], 1e-7, name)
PY
}

@test "stats count NaN and infinity, and leave them out of the rest" {
    py <<'PY'
put("a", np.array([np.nan, 1, np.inf, 3, -np.inf, np.nan, np.nan], "f4"))
got = stats("a")
assert [got[key] for key in "count min max mean std sum nan inf".split()] == [2, 1, 3, 2, 1, 4, 3, 2], got
ctl("fill a nan", "alloc empty f32 0")
assert [pairs(".as/a.stats")[key] for key in ("count", "nan")] == ["0", "7"]
assert pairs(".as/empty.stats")["count"] == "0"
PY
}

@test "stats stay accurate far from zero" {
    py <<'PY'
for type_name, offset in (("f32", 1e6), ("f64", 1e12), ("i32", 2e9)):
    data = put(type_name, (rng.standard_normal(2000003) * 3 + offset).astype(DTYPES[type_name]))
    centred = data.astype("f8") - offset
    close([stats(type_name)["std"], stats(type_name)["mean"] - offset], [centred.std(), centred.mean()], 1e-3, type_name)
PY
}

@test "stats are computed on the device, after the work that they depend on" {
    py <<'PY'
ctl("alloc a f32 4000000", "fill a 2.5")
before = int(status()["bytes_out"])
assert stats("a")["sum"] == 1e7
assert int(status()["bytes_out"]) - before < MIB
PY
}

@test "an outlier at the start costs the sum few digits, and huge values overflow only where NumPy's do" {
    py <<'PY'
values = put("a", np.r_[1e9, np.full(4_000_000, 1e-3)].astype("f4")).astype("f8")
close(stats("a")["sum"], values.sum(), 1e-10)
close(stats("a")["std"], values.std(), 1e-10)
put("b", np.array([1.7e308, -1.7e308, 0]))
assert [stats("b")[key] for key in ("sum", "mean", "std")] == [0, 0, np.inf], stats("b")
put("c", np.array([1e308, 1e308, -1e308]))
close(stats("c")["mean"], 1e308 / 3)
PY
}

@test "stats are of the buffer at the open, and a failure fails the read and no sync" {
    py <<'PY'
kernels("faults.cu")
put("a", np.array([1, 2, 3], "i4"))
with open(".as/a.stats") as file:
    ctl("fill a 9")
    assert "max 3\n" in file.read()
# Behind a fill that has yet to run, the kernel would go to the next worker.
ctl("sync", hold("a"))
os.close(os.open(".as/a.stats", os.O_RDONLY))
# Python's open() would call fstat, which waits for the figures.
with opened(".as/a.stats", os.O_RDONLY) as file:
    os.kill(worker(), 9)
    with raises(EIO):
        os.read(file, 4096)
    ctl("reset", "sync device")
PY
}

@test "hundreds of stats that are open at once each have their own buffer's" {
    py <<'PY'
import signal
ctl(*[line for i in range(300) for line in (f"alloc b{i} i32 5", f"fill b{i} {i}")], "sync")
stats("b0")
os.kill(pid := worker(), signal.SIGSTOP)
try:
    files = [os.open(f".as/b{i}.stats", os.O_RDONLY) for i in range(300)]
finally:
    os.kill(pid, signal.SIGCONT)
for i, file in enumerate(files):
    assert f"sum {5 * i}\n" in os.read(file, 4096).decode(), i
PY
}

@test "a directory's stats have a row for each buffer, in the order of versions, as its own stats give it" {
    py <<'PY'
os.makedirs("m/inner")
os.mkdir("none")
names = [f"layers.{number}.w" for number in range(1100)]
ctl(*(line for number, name in reversed(list(enumerate(names))) for line in (f"alloc {name} i32 3", f"fill {name} {number}")), where="m")
ctl("alloc packed f4e2m1x2 4", "alloc void f32 0", where="m")
data = put("m/wide", np.r_[noise("f32", 99_999), np.nan].reshape(100, -1).astype("f4"), "layout=pitched")
write("m/x y\n", "ab")
os.symlink("wide", "m/link")
heading, *rows = (line.split(None, 8) for line in read(".as/m.stats").decode().splitlines())
assert heading == "count min max mean std sum nan inf name".split()
assert [row[8] for row in rows] == [*names, "packed", "void", "wide", r"x y\x0a"]
assert [row[5] for row in rows[:1100]] == [str(3 * number) for number in range(1100)]
assert rows[-4][:8] == ["-"] * 8 and rows[-3][0] == "0" and rows[-1][:3] == ["2", "97", "98"]
assert rows[-2][:8] == list(pairs("m/.as/wide.stats").values())
close(float(rows[-2][4]), np.nanstd(data.astype("f8")), 1e-12)
assert read(".as/none.stats").split() == [key.encode() for key in heading]
assert "m.stats" not in os.listdir(".as")
PY
}

@test "a directory's stats need the right to read each buffer" {
    need_root
    py <<'PY'
os.mkdir("m")
for number in range(3):
    put(f"m/w{number}", np.full(1000, number, "f4"))
with user(ANN):
    assert [line.split()[5] for line in read(".as/m.stats").splitlines()[1:]] == [b"0", b"1000", b"2000"]
os.chmod("m/w1", 0o600)
with user(ANN), raises(EACCES):
    read(".as/m.stats")
PY
}
