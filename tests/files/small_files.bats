#!/usr/bin/env bats
# Small files and directories are cheap.
# bats file_tags=last,slow
load ../lib
load ../support/mounted

@test "100,000 files of 1 KiB in 1,000 directories take under 512 MiB, and no descriptor or thread each" {
    py <<'PY'
def content(folder, number):
    return b"%04d%04d" % (folder, number) * 128
def fill(folders):
    for folder in folders:
        os.mkdir(f"{folder}")
        ctl("note made", where=f"{folder}")
        for number in range(100):
            with opened(f"{folder}/{number}", os.O_WRONLY | os.O_CREAT) as file:
                os.write(file, content(folder, number))
def check(folders):
    for folder in folders:
        for number in range(folder % 5, 100, 5):
            assert read(f"{folder}/{number}") == content(folder, number)
before = descriptors(server())
for work in (fill, check):
    join(*[fork(work, range(first, 1000, 4)) for first in range(4)])
assert 100000 * 1024 <= used() < 512 * MIB, used()
assert descriptors(server()) - before < 300
assert len(os.listdir(f"/proc/{server()}/task")) < 100
subprocess.run(["rm", "-r", *os.listdir()], check=True)
eventually(lambda: used() <= 4 * MIB)
PY
}
