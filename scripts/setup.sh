# Sourced by the other scripts. Installs what is missing on Debian or Ubuntu, and enters the Python environment.
cd "$(dirname "${BASH_SOURCE[0]}")/.."

install_packages() {
    local package missing=()
    if ! command -v apt-get >/dev/null; then
        echo "This is not Debian or Ubuntu. Make sure that you have what these packages hold: $*" >&2
        return
    fi
    for package; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
    ((EUID == 0)) || apt=(sudo "${apt[@]}")
    echo "Installing ${missing[*]}" >&2
    "${apt[@]}" update
    "${apt[@]}" install --yes --no-install-recommends "${missing[@]}" >/dev/null
}

# The argument is the project with its extras, such as ".[test]".
install_project() {
    [[ -x .venv/bin/pip ]] || python3 -m venv .venv
    local stamp=".venv/installed $1"
    if ! cmp -s pyproject.toml "$stamp"; then
        echo "Installing tvmicro into .venv" >&2
        .venv/bin/python -m pip install --quiet --disable-pip-version-check --editable "$1"
        cp pyproject.toml "$stamp"
    fi
    .venv/bin/python -m compileall -q tvmicro # as pip does for an install that is not editable
    export PATH="$PWD/.venv/bin:$PATH"
}

# Keras and PyTorch, for the manual's exports. They take 2.3 GB, and want other versions of what tvmicro needs.
install_frameworks() {
    [[ -e .venv-frameworks/installed ]] && return
    echo "Installing Keras and PyTorch into .venv-frameworks" >&2
    python3 -m venv .venv-frameworks
    .venv-frameworks/bin/python -m pip install --quiet --disable-pip-version-check --no-compile \
        onnxscript tensorflow-cpu==2.21.0 torch==2.13.0
    touch .venv-frameworks/installed
}

install_packages python3 python3-venv gcc libc6-dev gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm
