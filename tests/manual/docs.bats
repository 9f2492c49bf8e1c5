#!/usr/bin/env bats
# The manual against the program. In a page, `sh` blocks must succeed, and `console` blocks must also print
# what they show. `shell` blocks change the machine, and are not run.

load ../lib
load ../support/package

setup_file() { mount_gpufs; }
teardown_file() { unmount_gpufs; }

setup() {
    export HOME=$BATS_TEST_TMPDIR
    cd "$TESTS/.." || return
}

run_page() {
    awk -v script="$HOME/script" -v expected="$HOME/expected" '
        BEGIN { printf "" >expected }
        /^```/ { if (kind == "sh") print "} >/dev/null" >script; kind = substr($0, 4)
                 if (kind == "sh") print "{" >script; next }
        kind == "sh" || (kind == "console" && sub(/^\$ /, "")) { print >script; next }
        kind == "console" { print >expected }' "$1"
    sed -i "s|/gpu/|$MNT/|g" "$HOME/script"
    mkdir "$HOME/bin"
    ln -s "$GPUFS" "$HOME/bin/gpufs"
    PATH=$HOME/bin:$PATH bash -e -o pipefail "$HOME/script" >"$HOME/printed"
    diff "$HOME/expected" "$HOME/printed"
}

# The first cell of each row of the table under a heading, as it was before Markdown's escapes.
first_cells() {
    sed -n "/^## $2\$/,/^## /"'s/^| `\([^`]*\)` |.*/\1/p' "$1" | sed 's/\\|/|/g' | sort
}

@test "the README's session makes the picture that the README shows, which NumPy agrees with" {
    run_page README.md
    "$PYTHON" - "$HOME/edges.png" <<'PY'
import sys
import numpy
from PIL import Image
photo, shown, made = (numpy.array(Image.open(path), int)
                      for path in ("docs/pictures/photo.png", "docs/pictures/edges.png", sys.argv[1]))
edges = 4 * abs(numpy.diff(photo, axis=1, append=photo[:, -1:]))
assert numpy.array_equal(made, edges.clip(0, 255))
assert numpy.array_equal(made, shown)
PY
}

# Runs the page's Python block, on this mount.
run_python() {
    need_module torch
    need_plain_library
    install_package
    need_package
    sed -n '/^```python$/,/^```$/{/^```/d; s|/gpu/|'"$MNT"'/|g; p}' "$1" | "$PYTHON"
}

@test "the tutorial runs, and makes the picture that it describes" {
    run_page docs/tutorial.md
    py <<'PY'
photo = picture(Path.home() / "photo.png", "RGB")
equal(picture(Path.home() / "negative.png", "RGB"), 255 - photo[:, ::-1])
PY
}

@test "the tutorial's Python prints what it shows" {
    rm -rf "$MNT/default/tutorial"
    run_page docs/tutorial.md
    run_python docs/tutorial.md >"$HOME/printed"
    same "$(<"$HOME/printed")" "$(sed -n 's/^print(.*# //p' docs/tutorial.md)"
}

@test "the example of the attaching page publishes an array, and changes it in place" {
    run_python docs/attach.md
    awk '$1 == "max" { doubled = $2 > 1.9 && $2 < 2 } END { exit !doubled }' "$MNT/default/.as/x.stats"
}

# bats test_tags=slow
@test "the trainer of the checkpoints' page leaves a checkpoint, and resumes from it" {
    run_python docs/checkpoints.md
    cp "$MNT/default/run/model/weight" "$HOME/weight"
    run_python docs/checkpoints.md
    cmp "$MNT/default/run/model/weight" "$HOME/weight"
    same "$(cat "$MNT/default/run/.as/step.txt")" 100
}

@test "the examples of the tree's page run" { run_page docs/tree.md; }
@test "the examples of the commands' page run" { run_page docs/commands.md; }
@test "the examples of the slices' page run" { run_page docs/slices.md; }
@test "the example of the kernels' page runs" { run_page docs/kernels.md; }
@test "the examples of the analysis page run" { run_page docs/analysis.md; }
@test "the examples of the views' page run" { run_page docs/views.md; }
@test "the examples of the formats page run" { run_page docs/formats.md; }
@test "the examples of the seeing page run" { run_page docs/seeing.md; }
@test "the example of the waiting page runs" { run_page docs/waiting.md; }
@test "the examples of the command's page run" { run_page docs/command.md; }
@test "the examples of the saving page run" { run_page docs/saving.md; }
@test "the example of the restarts' page runs" { run_page docs/restarts.md; }
@test "the examples of the options' page run" { run_page docs/options.md; }
@test "the example of the managed memory page runs" { run_page docs/managed.md; }
@test "the example of the saved file's page runs" { run_page docs/saved-format.md; }
@test "the example of the troubleshooting page runs" { run_page docs/troubleshooting.md; }

@test "the examples' own page runs" {
    ln -s "$PWD" "$HOME/gpufs"
    cp docs/pictures/photo.png "$HOME"
    run_page docs/examples/README.md
}

@test "--help and the manual list the same subcommands, with the same arguments" {
    once
    same "$(first_cells docs/command.md Subcommands)" "$("$GPUFS" --help | sed -n 's/^  \(gpufs .*\)/\1/p' |
        sed 's/  .*//' | sort)"
}

@test ".ctl, help and the manual list the same commands, with the same arguments" {
    once
    usages=$(grep '^[a-z]' "$DEV/.ctl" | sort)
    same "$(first_cells docs/commands.md 'The commands')" "$usages"
    same "$(grep -oFf <(echo "$usages") "$MNT/help" | sort -u)" "$usages"
}

@test "the program and the manual list the same options" {
    once
    same "$(first_cells docs/options.md Options)" "$("$GPUFS" config | sed 's/^# //; s/ .*//' | sort)"
}

@test "every link in the manual leads to a file, and to a heading in it if it names one" {
    once
    py <<'PY'
def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)

def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

broken = []
for page in [*Path().glob("*.md"), *Path("docs").rglob("*.md")]:
    for file, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{page}: {file}#{anchor}")
assert not broken, broken
PY
}

@test "the README lists every page" {
    once
    for page in CHANGELOG.md docs/*.md; do
        grep -F "| [" README.md | grep -F "($page)"
    done
}
