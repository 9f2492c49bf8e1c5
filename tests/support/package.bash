# Building the Python package outside the checkout, for `py` to import.

has_module() { "$PYTHON" -c 'import importlib.util, sys; sys.exit(not importlib.util.find_spec(sys.argv[1]))' "$1"; }
# `make torch` installs what the tests of models need.
if [[ -e $BUILD/torch/ready ]] && ! has_module torch; then
    PYTHON=$BUILD/torch/bin/python
fi
need_module() { has_module "$1" || skip "needs the Python package $1"; }
pip_offline() { "$PYTHON" -m pip "$1" -q --no-index --no-deps --no-build-isolation --no-cache-dir "${@:2}"; }

# copy_sources DIR: all that the package may be built from.
copy_sources() {
    mkdir "$1"
    tar -C "$TESTS/.." --exclude=build --exclude='*.egg-info' -c tools/python tools/client common |
        tar -C "$1" -x
}

# build_package DIR: installs a wheel in DIR/site, and removes what it was built from.
build_package() {
    [[ ! -e $1/ready ]] || return 0
    rm -rf "$1" && mkdir "$1"
    copy_sources "$1/sources"
    pip_offline wheel --wheel-dir "$1/wheels" "$1/sources/tools/python"
    rm -r "$1/sources"
    pip_offline install --target "$1/site" "$1"/wheels/*.whl
    touch "$1/ready"
}

# Puts the package, which is built once for a run, in SITE and on Python's path. Does nothing without pip and headers.
install_package() {
    local work=${TEST_SHARED:-$BATS_RUN_TMPDIR}/package
    has_module pip && has_module setuptools || return 0
    [[ -e $("$PYTHON" -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h ]] || return 0
    (
        flock 9
        build_package "$work"
    ) 9>"$work.lock"
    export SITE=$work/site PYTHONPATH=$work/site${PYTHONPATH:+:$PYTHONPATH}
}

need_package() { [[ -n ${SITE:-} ]] || skip "needs pip, setuptools and Python's headers"; }

need_hub() {
    local verdict=$BATS_FILE_TMPDIR/hub
    [[ -e $verdict ]] || timeout 20 "$PYTHON" - >"$verdict" 2>/dev/null 3>&- <<'PY' || true
from huggingface_hub import get_hf_file_metadata, hf_hub_url
print(get_hf_file_metadata(hf_hub_url("distilbert/distilgpt2", "config.json")).commit_hash)
PY
    [[ -s $verdict ]] || skip "needs the Hugging Face hub"
}
