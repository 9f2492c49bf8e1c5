#!/usr/bin/env bats
# .as/NAME.csv and NAME.tsv, in and out, against NumPy and Python's csv module.
export SERVER_MAY_DIE='signal 9'
load ../lib
load ../support/mounted

@test "a table imports as spreadsheets save it, and its header is written again" {
    py <<'PY'
nan = np.nan
table, header = [[1.5, nan, 3], [nan, nan, nan], [4, 5, nan]], "x,y (mm),z\n"
for extension, text in (
    ("csv", "x,y (mm),z\n1.5,,3\n,,\n4,5,"),
    ("csv", '\ufeff"x","y (mm)","z"\r\n"1.5","","3"\r\n"","",""\r\n"4","5",""\r\n'),
    ("csv", "x;y (mm);z;;\r1,5;;3;;\r;;;;\r4;5;;;\r;;;;\r;;;;\r"),
    ("csv", "sep=|\n# made today\n\nx | y (mm) | z\r\r\n1.5 | | 3 # first\r\r\n\n||\n4|5|\n\n"),
    ("tsv", "x\ty (mm)\tz\n1.5\t\t3\n\t\t\n4\t5\t\n"),
    ("csv", "x\ty (mm)\tz\r\n1,5\t\t3\r\n\t\t\r\n4\t5\t\r\n".encode("utf-16")),
):
    write(f".as/t.{extension}", text)
    equal(get("t"), table, text)
    assert read(".as/t.csv").decode() == header + "1.5,nan,3\nnan,nan,nan\n4,5,nan\n"
    assert read(".as/t.tsv") == read(".as/t.csv").replace(b",", b"\t") and read(".as/t.txt").startswith(b"1.5 nan")
    os.remove("t")
for text, expected, again in (
    ("1,2\n3,4\n", [[1, 2], [3, 4]], None), ("a,b\n1,2\n", [[1, 2]], None), ("7\n", [7], None), ("n\n1\n2\n", [1, 2], None),
    ("n\n1\n\n3\n\n", [1, nan, 3], "n\n1\nnan\n3\n"), (",2\n3,4\n", [[nan, 2], [3, 4]], "nan,2\n3,4\n"),
    ("1 2\n3 4\n", [[1, 2], [3, 4]], "1,2\n3,4\n"), (",a\n0,05\n", [[0, 5]], ",a\n0,5\n"), ("a,b\n", np.zeros((0, 2)), None),
    ("NA,2\n#N/A,n/a\n", [[nan, 2], [nan, nan]], "nan,2\nnan,nan\n"), ("Na,K\n1,2\n", [[1, 2]], None),
    ("\u22125\n3\n", [-5, 3], "-5\n3\n"), ("\u22121,5;2\n5E\u221201;4\n", [[-1.5, 2], [0.5, 4]], "-1.5,2\n0.5,4\n"),
    ("1.250;0.125\n", [[1.25, 0.125]], "1.25,0.125\n"), ("1.250,12\n", [[1.25, 12]], "1.25,12\n"), ("0-5,5-9\n1,2\n", [[1, 2]], None),
    ("2theta,10 mM\n1,2\n", [[1, 2]], None), ("#,n\n1,2\n", [[1, 2]], '"#",n\n1,2\n'),
):
    write(".as/t.csv", text)
    equal(get("t"), expected, text)
    assert get("t").dtype == np.asarray(expected).dtype and read(".as/t.csv").decode() == (again or text), text
assert log() == []
write(".as/t.csv", "nm,400,410\n1,2,3\n")
assert "taken as the header" in log()[-1]
PY
}

@test "an export reads back exactly, at any offset, and has its true size" {
    py <<'PY'
values = noise("f64", (30000, 3))
np.savetxt(".as/t.csv", values, delimiter=",", header="a,b,c", comments="")
equal(get("t"), values)
size, whole = os.stat(".as/t.csv").st_size, read(".as/t.csv")
shutil.copy(".as/t.csv", TMP)
assert read(TMP / "t.csv") == whole and size >= len(whole)
equal(np.loadtxt(".as/t.tsv", skiprows=1, delimiter="\t"), values)
with opened(".as/t.csv", os.O_RDONLY) as descriptor:
    for offset in (len(whole) - 50, 3, 900000, 0):
        assert os.pread(descriptor, 40, offset) == whole[offset : offset + 40]
for index, has_header in (("[:2]", True), ("[:2,::-1]", False), ("[:3,0]", False), ("[:2,:2]", False)):
    text = read(f".as/t{index}.csv")
    assert text.startswith(b"a,b,c\n") == has_header and os.stat(f".as/t{index}.csv").st_size == len(text)
PY
}

@test "any header stays text in a spreadsheet, and comes back the same" {
    py <<'PY'
import csv, io
names = ["=1+1", "+x", "-x", "@SUM(A1)", " \t=x", "'=x", 'say "a,b"', "two\nlines", "a;b", "µm", "# of", "it's", ""]
csv.writer(text := io.StringIO(), quoting=csv.QUOTE_ALL).writerows([names, range(len(names))])
write(".as/t.csv", text.getvalue())
for extension, separator in (("csv", ","), ("tsv", "\t")):
    first = read(f".as/t.{extension}")
    written = next(csv.reader(io.StringIO(first.decode("utf-8-sig")), delimiter=separator))
    assert written == ["'" + name for name in names[:5]] + names[5:] and first.startswith(b"\xef\xbb\xbf")
    write(f".as/{extension}.{extension}", first)
    assert read(f".as/{extension}.{extension}") == first
PY
}

@test "a header outlasts commands, a crash, a save and a restore, but not another import" {
    py <<'PY'
os.mkdir("d")
write("d/.as/t.csv", "x,größe %\n1,2\n")
ctl("fill d/t 3", "resize d/t 2,2")
expected = "\ufeffx,größe %\n3,3\n0,0\n".encode()
crash()
os.rename("d/t", "d/u")
assert read("d/.as/u.csv") == expected
for words in (("save", "d", TMP / "saved"), ("restore", TMP / "saved", "e")):
    subprocess.run([os.environ["GPUFS"], *words], check=True)
assert read("e/.as/u.csv") == expected
ctl("reshape d/u i64 1,4")
assert read("d/.as/u.csv") == b"3,3,0,0\n"
np.save("e/.as/u.npy", [[1, 2]])
assert read("e/.as/u.csv") == b"1,2\n"
PY
}

@test "a table that could be misread is refused with its line, and leaves the old one" {
    py <<'PY'
write(".as/t.csv", old := b"a,b\n1,2\n")
for text, cause in (
    ("a,b\n1,2\n3\n", "line 3 has 1 value, but line 1 has 2"), ("a,b\n1,2,3\n", "line 2 has 3 values, but line 1 has 2"),
    ("1,2\n3,4,5\n", "line 2 has 3"), ("Title,\na,b\n1,2\n", "line 2.*one header"), ("1O,2\n3,4\n", "line 1.*not a number"),
    ("#DIV/0!,2\n3,4\n", "#DIV/0!"), ('"a\nb",c\n1,x\n', 'line 3: "x"'), ('a,b\n"1,234",5\n', "ambiguous"),
    ("a\tb\n1 234\t5\n", "not a number"), ("a;b\n1,5;2.5\n", "ambiguous"), ("1,05\n", "ambiguous"), ('a,"b\n1,2\n', "not closed"),
    ("a\0,b\n1,2\n", "NUL"), ("\n,,\n", "no numbers"), ("x" * 300000 + "\n1\n", "header is limited"),
    ("a,b\n9007199254740993,\n", "lose digits"), ("a;b\n999;12\n1.234;12.500\n", 'line 3: "1.234" has an ambiguous point'),
    *((f"{first}\n567\n", "line 1.*not a number") for first in ("1\xa0234", "1\u202f234", "1'234", "1\u2019234", "1.234.567", "(5)")),
    (b"1\xa0234\n567\n", "line 1.*not a number"),
):
    refused_import(".as/t.csv", text, cause)
    assert read(".as/t.csv") == old
refused_import(".as/u.tsv", "a,b\n300,1\n", "line 2.*the header has one too")
PY
}

# bats test_tags=slow
@test "a large table, which threads share, reads as a small one does" {
    py <<'PY'
whole = rng.integers(-999, 999, (200000, 2))
lines = [f"{x},{y}" for x, y in whole]
def table(changes, header="x,y"):
    return "\n".join([header, *(changes.get(number, line) for number, line in enumerate(lines))])
write(".as/t.csv", table({}))
assert get("t").dtype == "i8" and np.array_equal(get("t"), whole)
gaps = dict.fromkeys(map(int, rng.integers(0, len(lines) - 1, 30000)), ",")
write(".as/t.csv", table(gaps))
expected = whole.astype("f8")
expected[list(gaps)] = np.nan
equal(get("t"), expected)
refused_import(".as/t.csv", table({150000: "1", 190000: "x,1"}), "line 150002 has 1 value, but line 1 has 2")
lines = [f"{x}" for x in whole[:, 0]]
write(".as/t.csv", table(dict.fromkeys(gaps, ""), "x"))
equal(get("t"), expected[:, 0])
refused_import(".as/u.txt", table({170000: ""}, "# x"), "line 170002 has an empty value")
PY
}
