#!/usr/bin/env bats
# The page of `gpufs view`, in headless Chromium.
load ../lib
load ../support/mounted

setup() {
    need chromium
    need chromedriver
    "$PYTHON" -c 'import selenium  # noqa: F401' 2>/dev/null || skip "needs Selenium"
    fresh_dir
}

@test "the page draws a buffer's pixels, gives the value under the pointer, and keeps its view over a reload" {
    py <<'PY'
from viewing import browsing, viewing
photo = put("photo", noise("u8", (20, 30, 3)), channels=True)
stack = put("stack", noise("i64", (2, 5, 6, 8)))
with viewing() as viewer, browsing(viewer.address + "#zoom=4&path=photo") as page:
    page.draws(photo, 4)
    page.shows("#tree .form", "u8x3 [20, 30]", "i64 [2, 5, 6, 8]")
    page.shows("#tree .size", "1.8 KiB", "3.8 KiB")
    page.point(4 * 5 + 2, -4 * 3 + 2)
    page.shows("#place, #value", "[7, 20]", " ".join(map(str, photo[7, 20])))
    page.actions().click_and_hold().move_by_offset(20, -12).release().perform()
    page.draws(photo[6:, :20], 4)

    page.press("j")
    page.shows("#axes output", "0 / 1", "0 / 4")
    page.press("...mcc")
    page.run("document.querySelector('#axes input').focus()")
    page.press("\ue014")
    page.find("#canvas").click()
    page.actions().key_down("\ue008").send_keys("\ue012\ue012\ue013").key_up("\ue008").perform()
    page.shows("#place, #value", "[1, 3, 2, 2]", str(stack[1, 3, 2, 2]))
    page.press("1++++++")
    ctl(f"png stack shot slice=8 cmap=magma range={stack.min()}:{stack.max()} crop=4x4")
    page.point(300, 300)
    page.draws(picture("shot"), 8)
    eventually(lambda: abs(float(page.fragment().get("zoom", 0)) - 8) < 0.01)
    page.driver.refresh()
    page.draws(picture("shot"), 8)

    page.find("#save-npy").click()
    eventually(lambda: os.path.exists(f"{page.downloads}/stack.npy"))
    equal(np.load(f"{page.downloads}/stack.npy"), stack)
PY
}

# bats test_tags=slow
@test "the page follows commands, an attached program's stores, a long replay and the tree" {
    need_plain_library
    py <<'PY'
from viewing import attached, browsing, viewing
with viewing() as viewer, browsing(viewer.address) as page:
    page.shows("#tree li", "empty")
    ctl("alloc a u8 8,8 memory=pinned", "fill a 10")
    page.draws(np.full((4, 4), 10))
    page.point(5, 5)
    ctl("map a = a + 10")
    page.draws(np.full((4, 4), 20))
    page.shows("#value, #max", "20", "20")

    ctl("alloc b f32 500x500", "begin g", "map b = b + 1", "fill a 30", "end", "replay g 4000000000")
    page.draws(np.full((4, 4), 30))
    assert re.fullmatch(r"round [\d,]+ of 4,000,000,000", page.texts("#progress")[0])
    ctl("reset")

    memory = attached("a", "u1", (8, 8))
    for value in (40, 50):
        memory[:] = value
        page.draws(np.full((4, 4), value))
    os.rename("a", "c")
    page.shows("#tree .name", "b", "c")
    eventually(lambda: "nothing by that name" in page.texts("#message")[0])
    viewer.process.terminate()
    page.shows("#connection", "offline")
PY
}

# bats test_tags=slow
@test "a hot pixel leaves the contrast alone, the histogram sets it, NaN is marked, and one axis is plotted" {
    py <<'PY'
from viewing import browsing, viewing
data = np.tile(np.linspace(0, 1, 100, dtype="f4"), (100, 1))
data[0, :2] = 1e30, np.nan
put("a", data)
line = put("line", noise("f64", 5))
with viewing() as viewer, browsing(viewer.address + "#path=a&zoom=1") as page:
    def expect(low, high):
        levels = np.rint(np.clip((data.astype("f8") - low) / (high - low), 0, 1) * 255)
        page.draws(np.where(np.isnan(levels)[..., None], [255, 0, 255], levels[..., None]))
    expect(0, 1)
    page.shows("dd.marked", "1")
    page.point(-page.find("#histogram").size["width"] // 2 + 10, 0, "#histogram")
    page.actions().click_and_hold().move_by_offset(60, 0).release().perform()
    eventually(lambda: "range" in page.fragment())
    low, high = map(float, page.fragment()["range"].split(":"))
    assert 0.2 < low < 0.6 and high == 1
    expect(low, high)

    page.press("j")
    page.shows("#name", "line")
    page.point(24, 0)
    eventually(lambda: page.texts("#place") == ["[2]"] and float(page.texts("#value")[0]) == line[2])
    size = page.find("#canvas").size
    def height_of_dot(index):
        x = round(68 + (index + 0.5) * (size["width"] - 88) / 5)
        column = page.run(f"return [...document.getElementById('canvas').getContext('2d').getImageData({x}, 0, 1, {size['height']}).data]")
        return np.flatnonzero((np.reshape(column, (-1, 4))[:, :3] == [254, 176, 120]).all(1)).mean()
    eventually(lambda: np.corrcoef([height_of_dot(index) for index in range(5)], line)[0, 1] < -0.999)
PY
}

# bats test_tags=slow
@test "buffers of one shape share their zoom, plane, contrast and box, a gap is ignored, and a crowded directory starts closed" {
    py <<'PY'
from viewing import browsing, viewing
from waiting import rests
a = rng.integers(0, 52, (5, 20, 30)).astype("u4")
b = a // 2
a[:, 8:10] = b[:, 8:10] = 2**32 - 1
put("a", a), put("b", b), put("between", noise("u8", (20, 30))), put("c", b.astype("f8"))
os.mkdir("many")
ctl(*(f"alloc many/{number} u8 1" for number in range(1500)))
def levels(plane):
    return np.where(plane[..., None] > 51, [36, 56, 92], 5 * plane[..., None])
with viewing() as viewer, browsing(viewer.address + "#path=a&zoom=4&index=3") as page:
    page.shows("#tree .name", "a", "b", "between", "c", "many")
    assert page.texts("#tree .size")[-1] == "1,500 items"
    page.draws(levels(a[3]), 4)
    page.shows("#max, #nan", "51", "300")
    page.press("j")
    page.draws(levels(b[3]), 4)
    page.shows("#name, #sampled", "b", "as for a")

    page.point(-4 * 10 + 2, -4 * 5 + 2)
    page.actions().key_down("\ue008").click_and_hold().move_by_offset(4 * 7, 4 * 6).release().key_up("\ue008").perform()
    def sums(data):
        box = data[3, 5:12, 5:13]
        page.shows("#box-place, #box-sum, #box-nan", "[3, 5:12, 5:13]", str(box[box < 52].sum()), "16")
    sums(b)
    page.press("b")
    sums(a)
    page.shows("#name, #auto[aria-pressed=true]", "a", "Auto")

    page.press("jj")
    page.shows("#name, #box-place:not([hidden] *)", "between")
    page.press("j")
    page.shows("#name, #max", "c", "4294967295")
    page.point(0, -6)
    page.shows("#value", "4294967295")
    page.press("x")
    sums(b)
    page.shows("#max, #sampled", "", "25")
    page.press("xkk")
    page.shows("#name, #max", "b", "25")
    eventually(lambda: rests(viewer.process.pid, seconds=1.5))
    page.find("[value=many]").click()
    page.shows("#tree .note", "500 more: use the filter")
PY
}

# bats test_tags=slow
@test "the page says why it shows no empty, complex or evicted buffer, and leaves them and the log alone" {
    py <<'PY'
from viewing import browsing, viewing
ctl("alloc a f32 0,4", "alloc b c64 4,4", "alloc c u8 2048,2048 memory=managed", "fill c 9", "evict c", "sync")
with viewing() as viewer, browsing(viewer.address) as page:
    for name, cause in ("a", "empty"), ("b", "Complex"), ("c", "evicted"):
        page.shows("#name", name)
        eventually(lambda: cause in page.texts("#message")[0])
        assert page.find("#save-npy").is_displayed() and not page.find("#save-picture").is_displayed()
        page.press("j")
    assert info("c")["resident"] == "no" and not log()
    ctl("prefetch c")
    page.draws(np.full((4, 4), 9))
PY
}

@test "a hostile name stays text, and a phone's screen needs no scrolling sideways" {
    py <<'PY'
from viewing import HOSTILE, browsing, viewing
os.mkdir(HOSTILE)
write(f"{HOSTILE}/{HOSTILE}", b"\7")
write(os.fsdecode(b"z\xff\n" + b"w" * 200), b"\11")
with viewing() as viewer, browsing(viewer.address, 390, 844) as page:
    for _ in range(2):
        page.shows("#name, #max", f"{HOSTILE}/{HOSTILE}", "7")
        page.shows("#tree .name", HOSTILE, HOSTILE, "z\ufffd\n" + "w" * 200)
        assert page.run("return document.images.length") == 1 and page.driver.title.startswith("<img")
        eventually(lambda: page.fragment())
        page.driver.refresh()
    page.shows("#tree .size", "1 B", "1 B", "1 B")
    page.press("j")
    page.shows("#max", "9")
    assert page.run("return document.documentElement.scrollWidth") <= 390
PY
}
