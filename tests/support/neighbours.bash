# A mount by root for each test, with TEST_OPTIONS, in a directory that Ann and Bob share. Each has a directory there,
# with the counters `busy` and `out`, and faults.cu.

setup() {
    need_root
    mount_gpufs "${TEST_OPTIONS:-user_size=64M}"
    fresh_dir
    chmod 1777 .
    install -m 644 "$TESTS/kernels/faults.cu" .
    py <<'PY'
for uid, name in (ANN, "ann"), (BOB, "bob"):
    with user(uid):
        os.mkdir(name)
        os.symlink("../faults.cu", f"{name}/faults.cu")
        ctl("alloc busy u32 1", "alloc out u32 1", where=name)
PY
}

teardown() { unmount_gpufs; }

# load_kernels NAME...: both users run each once, since a GPU loads a kernel only between others. They cannot use
# root's cache, so each kernel is compiled twice.
load_kernels() {
    py "$@" <<'PY'
arguments = {"hold": "busy 0 1", "bump": "out", "late_copy": "busy out 0"}
runs = [f"run faults.cu:{kernel} grid=1 block=1 {arguments[kernel]}" for kernel in sys.argv[1:]]
for uid, name in (ANN, "ann"), (BOB, "bob"):
    with user(uid):
        ctl(*runs, "fill out 0", "sync", where=name)
PY
}
