# Sourced by the scripts beside it. Makes a virtual environment in the checkout, at the locked versions.
# shellcheck shell=bash

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# make_venv FOLDER UV_PIP_INSTALL_ARGUMENTS...
make_venv() {
    local venv=$root/$1 python=${PYTHON:-python3} stamp
    shift
    stamp=$({ echo "$root" "$@"; cat "$root/pyproject.toml" "$root/ci/requirements.lock"; } | git hash-object --stdin)
    [[ -f $venv/stamp && $(<"$venv/stamp") == "$stamp" ]] && return

    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' || {
        echo "perfwatch needs Python 3.10 or later. Set PYTHON to one." >&2
        exit 2
    }
    echo "Installing into $venv" >&2
    [[ -x $venv/bin/pip ]] || "$python" -m venv "$venv"
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check "$(grep '^uv==' "$root/ci/requirements.lock")"
    (cd "$root" && "$venv/bin/uv" pip install --quiet --compile-bytecode --python "$venv" "$@")
    echo "$stamp" >"$venv/stamp"
}

make_development_venv() {
    make_venv .venv --requirement ci/requirements.lock --editable .
    export PATH=$root/.venv/bin:$root/.tools/bin:$PATH
}
