#!/usr/bin/env bats
# Importing .as/NAME.txt.
load ../lib
load ../support/mounted

@test "a table gives the same values however it was saved" {
    py <<'PY'
clean = "1.5 -2 300\n4 5.25 -6e-3\n"
commas, semicolons, tabs = (clean.replace(" ", separator) for separator in ",;\t")
for text in (
    clean, commas, semicolons, tabs, clean.replace(" ", ", "), clean.replace(" ", " ; "), clean.replace(" ", "  \t "),
    clean.replace("\n", "\r\n"), clean.replace("\n", "\r"), clean[:-1], "\ufeff" + commas, clean.replace("\n", "\n\ufeff"),
    "# x, y; z\n\n  1.5 -2 +300 # größe\n \t\n4. 5.25 -.6E-2\n\n#", commas.replace("\n", ",,\n"), semicolons.replace("\n", ";\n") + ";;\n",
    tabs.replace("\n", "\t\n\n"), "\t1.5 -2 300\n\t4 5.25\t-6e-3", "#X,Y,Z\n#####\n#! FIELDS\n#1,2,3\n" + commas.replace("\n", "\t### a\n"),
    semicolons.replace(".", ","), tabs.replace(".", ","), '"1.5","-2","300"\n"4","5.25","-6e-3"', '"1,5",-2,300\n4,"5,25",-6e-3',
    tabs.encode("utf-16"), ("\ufeff" + tabs).encode("utf-16-be"),
):
    write(".as/a.txt", text)
    equal(get("a"), [[1.5, -2, 300], [4, 5.25, -0.006]], repr(text))
    os.unlink("a")
PY
}

@test "whole numbers become i64 or u64, and what is written as a float f64, in the shape that loadtxt gives" {
    py <<'PY'
import io
for text, type_name in (("1 2\n3 4", "i64"), ("1,2\n3,-4", "i64"), ("1\n2\n3", "i64"), ("1 2 3", "i64"), ("7", "i64"), ("1.0 2", "f64"), ("1 2e3", "f64"),
                        ("# x\n\n1\n# y\n2\n\n", "i64"), ("9223372036854775808 0", "u64"), ("100000000000000000000 .5", "f64"),
                        ("1 2.5", "f64"), ("1 nan\n-Inf infinity", "f64"), ("1 1e30", "f64"), ("9223372036854775808 -0", "f64")):
    write(".as/a.txt", text)
    expected = np.loadtxt(io.StringIO(text.replace(",", " ")), "f8").astype(DTYPES[type_name])
    assert info("a")["type"] == type_name and get("a").shape == expected.shape and read("a") == expected.tobytes(), text
for values, dtype in (([17000000000000000001, 2**64 - 1, 0], "u8"), ([-(2**63), 2**63 - 1, 2**53 + 1], "i8")):
    write(".as/a.txt", " ".join(map(str, values)))
    assert get("a").dtype == dtype and get("a").tolist() == values
np.savetxt(".as/a.txt", [1.0, 2.0, 3.0])
assert get("a").dtype == "f8" and get("a").tolist() == [1, 2, 3]
for values in ([-0.0, 1], [2.0**53 + 2, 12345678901234568, 1e17 - 16, 1e22, 5e-324, np.finfo("f8").max]):
    data = put("edges", np.array(values))
    write(".as/a.txt", read(".as/edges.txt"))
    assert read("a") == data.tobytes(), values
    os.unlink("edges")
for type_name in ("u64", "i64", "f64"):
    data = put(type_name, noise(type_name, (3000, 50)))
    write(".as/a.txt", read(f".as/{type_name}.txt"))
    equal(get("a"), data)
for name in ["a", *range(50)]:
    np.savetxt(f".as/{name}.txt", data[:9], delimiter=",", header="x,y")
    equal(get(str(name)), data[:9])
write(".as/a.txt", "")
eventually(lambda: "0 bytes" in errors()[-1] and "a.txt" in errors()[-1])
equal(get("a"), data[:9])
PY
}

@test "a title, a ragged row and an ambiguous comma are refused with their line, and leave the old buffer" {
    py <<'PY'
old = put("a", noise("f32", (3, 4)))
for text, cause in (
    ("x,y\n1,2\n", 'line 1: "x".*title'), ("# a\r\n\r\nResults 2024\r\n1 2\r\n", "line 3.*Results"), ("1 2\n3\n", "line 2 has 1 value, but line 1 has 2"),
    ("1 2\n" * 5000 + "1 2 3", "line 5001 has 3"), ("1,5 2,5\n", 'line 1: "1,5".*ambiguous'), ("1;2\n1,234;5\n", 'line 2: "1,234".*ambiguous'),
    ("1.5;2\n1,5;2\n", "line 2.*ambiguous"), ("1.234,5;2\n", "line 1.*ambiguous"), ("1,5, 2,5\n3,5, 4,5\n", "line 1.*ambiguous"),
    ("2,500\n1,000\n", "line 2.*ambiguous"), ('"1,234",5\n', "line 1.*ambiguous"), ("1,2,3\n1,,3\n", "line 2.*empty"),
    ("1 2\n3 0x10\n", 'line 2: "0x10"'), ("1e\n", "line 1"), ("-\n", "line 1"), ("1\n2\x003\n", "line 2.*NUL"), ("1" * 5000, "line 1"),
    ("1,2\n#N/A,3\n", 'line 2: "#N/A"'), ("1\n1.#INF\n", "line 2"), ("# nothing\n\n", "no numbers"), ("1 \x1b[2J\n", r"\\x1b"),
):
    refused_import(".as/a.txt", text, cause)
    equal(get("a"), old)
PY
}

@test "a column of numbers with commas is not taken for two, nor a separator of thousands for a point" {
    py <<'PY'
for text in ("1,234\n5,678\n", "# n\r\n-1,5\r\n20,25E-3\r\n", "1,234,567.5\n", "1.234,5\n999,25\n", "1,234\n" * 100000):
    refused_import(".as/a.txt", text, "line [12]: .*each line could be one number")
for name, text in (("a.txt", "1.234;999\n"), ("a.txt", "1.234\t5\n12.500\t6\n"), ("a.tsv", "n\n999\n1.234\n"), ("a.csv", "x\ty\n1\t1.234\n")):
    refused_import(f".as/{name}", text, '"1.234" has an ambiguous point')
for name, text, expected in (
    ("a.csv", "1,234\n5,678\n", [[1, 234], [5, 678]]), ("a.tsv", "1,5\n2,25\n", [1.5, 2.25]), ("a.txt", "1, 234\n", [1, 234]),
    ("a.txt", "1,234\n" * 100000 + "1.5,2\n", [[1, 234]] * 100000 + [[1.5, 2]]), ("a.txt", "1,2,3\n", [1, 2, 3]),
    ("a.tsv", "1.2340\t5.678\n", [[1.234, 5.678]]), ("a.txt", "1.234 5.678\n", [1.234, 5.678]), ("a.txt", "1.234\n", 1.234),
):
    write(f".as/{name}", text)
    equal(get("a"), expected, text[:40])
    os.remove("a")
PY
}

@test "no cell moves or vanishes, and no whole number loses a digit" {
    py <<'PY'
for separator in "\t,;":
    for text, line in (("1||3\n4|5|\n|8|9\n", 1), ("1|2\n|3|4\n", 2), ("1| |3\n4| |6\n", 1), ("1|\n|2\n", 2), ("1|2\n\n|\n3|4\n", 3),
                       ("|\n1|2\n", 1), ("# x\n|\n1|2\n", 2), ('1|""\n', 1)):
        refused_import(".as/a.txt", text.replace("|", separator), f"line {line} has an empty value")
    refused_import(".as/a.txt", "1|2|3\n4|5|\n".replace("|", separator), "line 2 has 2 values")
    for error in "#SPILL! #CALC! #NAME? #N/A #DIV/0! #GETTING_DATA #WERT! #NV #N/D #¡VALOR! #ЗНАЧ! #Н/Д #####".split():
        for text in ("1\n@\n3\n", "@\n2\n3\n", "1|@\n3|@\n", "1|2\n@|4\n"):
            refused_import(".as/a.txt", text.replace("|", separator).replace("@", error), "line [12]")
for text, cause in (
    ("1\n\n3\n", "line 2.*empty"), ("\r\n2\r\n3\r\n", "line 1.*empty"), ("1\n \n# x\n3\n", "line 2.*empty"), ("1 2\t\t3\n", "line 1.*empty"),
    ("1,5;2,5\n3,5;\n", "line 2.*ambiguous"), ("1,5\t\n2,5\t\n", "line 1.*ambiguous"), ("1\t2\n3,5\n", "line 2.*ambiguous"),
    ("1,200,000\n", "line 1.*ambiguous"), ("12,000.5\n", "line 1.*ambiguous"), ("1 234\t5\n6 789\t0\n", "line 1.*ambiguous"),
    ("1\n18446744073709551616\n", "line 2.*fit"), ("-1\n17000000000000000001\n", "line 2.*fit"), ("-9223372036854775809", "line 1.*fit"),
    ("0.5\n9007199254740993\n", "line 2.*lose digits"), ("1\n1e999\n", "line 2.*too large"),
):
    refused_import(".as/a.txt", text, cause)
assert os.listdir() == []
PY
}

@test "a shell can write a table in turns, hears of a title, and cannot append" {
    # shellcheck disable=SC2005
    { echo 1 2; /bin/echo 3 4; echo 5 6; } >.as/a.txt
    same "$(cat .as/a.txt)" $'1 2\n3 4\n5 6'
    fails_with Invalid bash -c 'echo title >.as/a.txt'
    fails_with Invalid bash -c 'echo 7 8 >>.as/a.txt'
    grep -q appended .log
    same "$(cat .as/a.txt)" $'1 2\n3 4\n5 6'
    py <<'PY'
with open(".as/a.txt", "w") as file:
    file.write("1 2 3 4 5")
    file.seek(0)
    file.truncate()
    file.write("9 8")
equal(get("a"), [9, 8])
PY
}
