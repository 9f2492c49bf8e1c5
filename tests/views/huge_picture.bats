#!/usr/bin/env bats
# The largest picture that users are known to bring.
# bats file_tags=slow
load ../lib
load ../support/mounted

@test "a 16384x16384 picture goes out and comes back" {
    py <<'PY'
Image.MAX_IMAGE_PIXELS = None
ramp = (np.arange(16384) // 64).astype("u1")
data = put("a", ramp[:, None] ^ ramp, "layout=pitched")
shutil.copyfile(".as/a.png", TMP / "b.png")
assert np.array_equal(picture(TMP / "b.png"), data)
shutil.copyfile(TMP / "b.png", ".as/b.png")
assert info("b")["extent"] == "16384x16384" and read("b") == read("a")
PY
}
