#!/usr/bin/env bats
# Watching the memory of a program under `gpufs exec`.

load ../lib
load ../support/exec

setup_file() { mount_for_exec; }
teardown_file() { unmount_gpufs; }
setup() { need_exec; }

@test "the page is told to look again while a program runs, sees its kernels' stores, and rests while it sleeps" {
    exec_py <<'PY'
from cuda_program import *
from viewing import viewing
from waiting import rests
cuda = Driver()
address = cuda.upload(np.zeros(WORDS, "u4"))
with viewing(HOME) as viewer:
    tag = ""
    def next_info():
        global tag
        response = viewer.ask("info", "1", If_None_Match=tag)
        assert response.status == 200
        tag = response.headers["ETag"]
        return response.body
    for count in (1, 2, 3):
        cuda.add(address)
        cuda.call("cuCtxSynchronize")
        assert b"attached yes" in next_info() and int(viewer.get("text", "1", "crop=1x1")) == count
    evict()
    assert b"resident no" in next_info()
    with contextlib.closing(viewer.begin("info", "1", If_None_Match=tag)) as link:
        eventually(lambda: viewer.holds_mount() and rests(viewer.process.pid))
        cuda.add(address)
        assert link.getresponse().status == 200
    eventually(lambda: b"resident yes" in next_info())
PY
}
