#!/usr/bin/env bats
# gpufs ctl on a terminal.
load ../lib
load ../support/mounted

@test "the prompt goes on after an error, prints replies, and has help" {
    py <<'PY'
from prompts import Prompt
prompt = Prompt()
assert 'error: alloc a u7 4: ' in prompt.type("alloc a u7 4\n")
prompt.type("alloc a u8 4\n")
assert "error" not in prompt.type("fill a 7\n")
equal(get("a"), [7] * 4)
assert (prompt.type("note hello\n") + prompt.type("sync\n")).count("hello") == 2
assert read(".ctl").decode() in prompt.type("help\n").replace("\r", "")
said = prompt.type("help resize\n")
assert "resize NAME SHAPE" in said and "reserve" not in said, said
assert 'no command "res"' in prompt.type("help res\n")
prompt.leave("\x04")
PY
}

@test "the prompt completes commands and the directory's names" {
    py <<'PY'
from prompts import Prompt
os.mkdir("layers")
ctl("alloc layers/weights u8 2", "alloc 'my picture' u8 2", "alloc total u8 2")
write("tea\x1b[2J", "")
write("kernels.cu", "__global__ void k(unsigned char *a) { a[1] = 9; }")
prompt = Prompt()
for keys in ("fi\tlay\tw\t3\n", "fill m\t4\n", "map t\t= 1+t\t\n", "ru\tk\tk grid=1 block=1 ptr:t\t\n"):
    said = prompt.type(keys)
    assert "error" not in said, said
assert [get(name).tolist() for name in ("layers/weights", "my picture", "total")] == [[3, 3], [4, 4], [1, 9]]
prompt.type("res\t\t", until="reserve.*reshape")
prompt.leave("\x15quit\n")
PY
}

@test "the prompt's history outlives it" {
    py <<'PY'
from prompts import Prompt
ctl("alloc n u8 1")
prompt = Prompt()
prompt.type("map n = n + 1\n")
prompt.leave("\x04")
prompt = Prompt()
prompt.type("\x1b[A\n")
equal(get("n"), [2])
prompt.leave("\x04")
PY
}

@test "Ctrl-C at the prompt drops the line, and stops a wait but not the work" {
    py <<'PY'
from prompts import Prompt
kernels("faults.cu")
ctl("alloc a u32 1")
prompt = Prompt()
prompt.type("alloc never u8 1", until="u8 1")
prompt.type("\x03")
prompt.type(hold("a") + "\n")
prompt.type("sync\n", until="\n")
eventually(lambda: re.search(b"fuse|request_wait|^0$", read(f"/proc/{prompt.pid}/wchan")))
assert "stopped waiting" in prompt.type("\x03")
assert status()["state"] != "idle" and not os.path.exists("never")
prompt.type("reset\n")
assert "error" not in prompt.type("sync\n")
prompt.leave("\x04")
PY
}
