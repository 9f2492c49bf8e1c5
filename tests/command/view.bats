#!/usr/bin/env bats
# What `gpufs view` serves, and to whom. page.bats has the page itself.
load ../lib
load ../support/mounted

@test "view prints its address, listens on loopback alone, and says what is wrong with its words" {
    py <<'PY'
from viewing import viewing
with viewing() as one, viewing(".") as other:
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+/[0-9a-f]{32}/", one.address) and one.parts.path != other.parts.path
    port = one.parts.port
    listening = [row[1] for name in ("tcp", "tcp6") if os.path.exists(f"/proc/net/{name}")
                 for row in map(str.split, read(f"/proc/net/{name}").decode().splitlines()) if row[1].endswith(f":{port:04X}") and row[3] == "0A"]
    assert listening == [f"0100007F:{port:04X}"], listening
    taken = subprocess.run([os.environ["GPUFS"], "view", "--port", str(port)], capture_output=True, timeout=30)
    assert taken.returncode == 1 and b"already in use" in taken.stderr
    assert b"<canvas" in one.request(one.parts.path).body
with viewing(".", "--port", str(port)) as again:
    assert again.parts.port == port
PY
    fails_with "not in a gpufs mount" "$GPUFS" view "$BATS_TEST_TMPDIR"
    fails_with 'bad port "70000"' "$GPUFS" view --port 70000
    fails_with usage "$GPUFS" view a b
}

@test "view needs its token and a loopback name, only reads, and sets a policy on every answer" {
    py <<'PY'
from viewing import viewing
write("a", "secret")
with viewing() as viewer:
    good = viewer.parts.path
    wrong = good[:-2] + ("0" if good[-2] != "0" else "1") + "/"
    answers = {403: [viewer.request(start + "bytes?path=a") for start in ("/", wrong, good[:-2] + "/", "/x/.." + good)]}
    answers[403] += [viewer.ask("bytes", "a", Host=host) for host in ("example.test", "localhost.example.test", "127.0.0.1.test:80", "localhost:1@x", "")]
    answers[200] = [viewer.ask("bytes", "a", Host=host) for host in ("localhost:9", "LOCALHOST", "127.0.0.1:65535", "[::1]:8000")]
    answers[405] = [viewer.request(good + "bytes?path=a", method) for method in ("POST", "PUT", "DELETE")]
    answers[404] = [viewer.request(good + route) for route in ("nothing", "../a", "a")]
    for code, responses in answers.items():
        for response in responses:
            assert (response.status, b"secret" in response.body) == (code, code == 200), (code, response.status, response.body)
            policy = response.headers["Content-Security-Policy"]
            assert "default-src 'none'" in policy and "unsafe" not in policy and response.headers["X-Content-Type-Options"] == "nosniff"
PY
}

@test "view serves nothing outside DIR, by a path or through a symlink" {
    py <<'PY'
from viewing import viewing
for folder in ("shown", "shown/sub", "shown-not"):
    os.mkdir(folder)
for name in ("outside", "shown-not/near", TMP / "host", "shown/sub/inside"):
    write(name, "data")
links = {"up": "../outside", "whole": os.path.abspath("outside"), "host": TMP / "host", "folder": "..", "loop": "loop",
         "good": "sub/inside", "good-whole": os.path.abspath("shown/sub/inside")}
for name, target in links.items():
    os.symlink(target, f"shown/{name}")
with viewing("shown") as viewer:
    assert [line.split()[0] for line in viewer.get("list").decode().splitlines()] == ["good", "good-whole", "sub", "0"]
    for route in ("info", "stats", "picture", "text", "sample", "outline", "npy", "bytes"):
        for path in ("up", "whole", "host", "loop", "folder/outside", "../outside", "../shown-not/near", os.path.abspath("outside"),
                     "sub/../../outside", ".as/up.npy", ".as/up.txt", ".log", "up[:]"):
            assert viewer.ask(route, path).status == 404, (route, path)
        assert viewer.get(route, "good") == viewer.get(route, "good-whole") == viewer.get(route, "sub/inside")
    assert viewer.ask("list", "..").status == viewer.ask("list", "folder").status == 404
    assert b"state" not in viewer.get("directory", "..") and b"state idle" in viewer.get("directory", "sub")
PY
}

@test "view serves a user who may only read, takes only what is shown off the device, and changes nothing" {
    need_root
    py <<'PY'
import io
from viewing import viewing
data = put("a", rng.integers(0, 256, (3, 60, 80)).astype("f4").repeat(10, 1).repeat(10, 2))
line = put("line", noise("f64", 4000))
put("private", np.ones((2, 2), "u1"))
os.chmod("private", 0o600)
ctl("sync")
def tree():
    return [(name, os.stat(name).st_ctime_ns, name == "." or info(name)) for name in [".", *os.listdir()]]
before = tree()
with viewing(user=ANN, group=ANN, extra_groups=[]) as viewer:
    assert viewer.get("list") == b"a f32 3,600,800 5760000 no\nline f64 4000 32000 no\nprivate - - 4 -\n0"
    taken = int(status()["bytes_out"])
    equal(viewer.picture("a", "slice=2 crop=400x600+400+0 fit=60x60 range=0:255"), data[2, ::10, 400::10])
    assert int(status()["bytes_out"]) - taken == 40 * 60 * 4
    equal(np.frombuffer(viewer.get("sample", "a", "slice=0 fit=80x80"))[5:], data[0, ::10, ::10].ravel())
    gap = data[0, 0, 0]
    equal(np.isnan(np.frombuffer(viewer.get("sample", "a", f"slice=0 fit=80x80 ignore={gap}"))[5:]), data[0, ::10, ::10].ravel() == gap)
    boxes = line.reshape(100, 40)
    close(np.frombuffer(viewer.get("outline", "line", "fit=100x1")),
          [line.min(), line.max(), 100, 3, 1, *boxes.min(1), *boxes.max(1), *boxes.mean(1)], 1e-12)
    assert float(viewer.get("text", "line", "crop=1x1+77")) == line[77]
    assert b"count 1440000\n" in viewer.get("stats", "a")
    equal(np.load(io.BytesIO(viewer.get("npy", "a"))), data)
    assert {viewer.ask(route, "private").status for route in ("info", "picture", "text", "npy", "bytes")} == {403}
    assert viewer.ask("text", "a").status != 200 and viewer.ask("picture", "a", "fit=0x0").status == 400
assert tree() == before
PY
}

@test "view sends only the newest frame and only if it differs, and does nothing while no one asks" {
    py <<'PY'
from viewing import viewing
from waiting import rests
ctl("alloc a u8 4x4")
with viewing() as viewer:
    tags = {route: viewer.ask(route, "a").headers["ETag"] for route in ("info", "picture")}
    assert viewer.ask("picture", "a", If_None_Match=tags["picture"]).status == 304
    ctl(*(f"fill a {value}" for value in range(1, 50)), "sync")
    assert [viewer.ask(route, "a", If_None_Match=tag).status for route, tag in tags.items()] == [200, 200]
    equal(viewer.picture("a"), np.full((4, 4), 49))
    assert not viewer.holds_mount()
    eventually(lambda: rests(viewer.process.pid, lambda: ctl("fill a 1")))
PY
}

@test "view holds a request until there is news, sleeps meanwhile, and lets the mount go when the page hangs up" {
    need_plain_library
    py <<'PY'
from viewing import attached, viewing
from waiting import rests
ctl("alloc a u8 4x4 memory=pinned", "alloc m u8 2048,2048 memory=managed", "sync")
with viewing() as viewer:
    def pending(route, path):
        return viewer.begin(route, path, If_None_Match=viewer.ask(route, path).headers["ETag"])
    def answer(route, path, change):
        with contextlib.closing(pending(route, path)) as link:
            change()
            response = link.getresponse()
            return response.status, response.read()
    with contextlib.closing(pending("info", "a")), contextlib.closing(pending("change", "")):
        eventually(lambda: viewer.holds_mount() and rests(viewer.process.pid, lambda: read("a")))
    eventually(lambda: not viewer.holds_mount(), seconds=15)
    assert answer("change", "", lambda: os.mkdir("d"))[0] == 200
    assert answer("info", "d/new", lambda: ctl("alloc d/new u8 4"))[0] == 200
    assert answer("info", "d/new", lambda: os.unlink("d/new"))[0] == 404
    assert b"resident no" in answer("info", "m", lambda: ctl("evict m"))[1]
    assert b"attached yes" in answer("info", "a", lambda: attached("a", "u1", (4, 4)))[1]
    assert answer("info", "a", tuple)[0] == 200
PY
}

# bats test_tags=slow
@test "a value to ignore is left out of a picture, its means, its range and the statistics, and a box has its own" {
    py <<'PY'
from viewing import viewing
def summary(*asked):
    return {key: float(value) for key, value in map(str.split, viewer.get("stats", *asked).decode().splitlines())}
with viewing() as viewer:
    for dtype, gap in (("u4", "4294967295"), ("f4", "-9999.9"), ("i8", "-16777217")):
        data = rng.integers(0, 100, (2, 8, 64)).astype(dtype)
        data[0, 0, 0] = float(gap) + (-1 if dtype == "u4" else 1)
        data[:, 2:5], data[:, :, 7] = float(gap), float(gap)
        put("a", data)
        plane = np.ma.masked_equal(data, data[0, 2, 0])[1].astype("f8")
        options = f"slice=1 ignore={gap}"
        equal(viewer.picture("a", f"{options} range=0:255"), np.where(plane.mask[..., None], [36, 56, 92], plane.data[..., None]))
        close(np.frombuffer(viewer.get("sample", "a", f"{options} range=1%:99%"))[:2], np.percentile(plane.compressed(), [1, 99]))
        means = plane.reshape(4, 2, 32, 2).mean((1, 3))
        close(np.array(viewer.get("text", "a", f"{options} fit=32x32").split(), float), means.filled(np.nan).ravel())
        close(float(viewer.get("text", "a", f"{options} fit=1x1")), plane.mean())
        box, facts = plane[1:7, 5:25], summary("a", f"{options} crop=20x6+5+1")
        close([facts[key] for key in ("count", "nan", "min", "max", "sum", "std")], [box.count(), box.mask.sum(), box.min(), box.max(), box.sum(), box.std()])
        assert summary("a", f"ignore={gap}")["nan"] == (data == data[0, 2, 0]).sum()
        ctl(f"png a shot {options} range=0:255")
        equal(picture("shot"), viewer.picture("a", f"{options} range=0:255"))
        os.unlink("a")
    photo = put("photo", noise("u8", (3, 10, 12)))
    assert summary("photo", "channels=first slice=0 crop=4x3+2+5")["sum"] == photo[:, 5:8, 2:6].sum()
    assert viewer.ask("picture", "photo", "ignore=gap").status == viewer.ask("stats", "photo", "crop=99x1").status == 400
PY
}
