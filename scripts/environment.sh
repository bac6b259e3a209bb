# Sourced by the other scripts: `prepare EXTRAS` makes .venv, installs the project into it and activates it.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

prepare() {
    local venv=$root/.venv
    [ -d "$venv" ] || "${PYTHON:-python3}" -m venv "$venv"
    PATH=$venv/bin:$venv/Scripts:$PATH
    local stamp=$venv/installed-${1:-core}
    if ! cmp -s "$root/setup.cfg" "$stamp"; then
        echo "Installing into .venv; the first time, torch takes a few minutes." >&2
        python -m pip install --quiet --editable "$root${1:+[$1]}" >&2
        cp "$root/setup.cfg" "$stamp"
    fi
}

# `devtool EXTRAS MODULE ARGS...` runs a module of scripts/devtools.
devtool() {
    prepare "$1"
    PYTHONPATH=$root/scripts exec python -m "devtools.$2" "${@:3}"
}
