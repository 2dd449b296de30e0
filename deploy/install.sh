#!/bin/sh
# Installs edge from the wheels beside this file, with no network: [PYTHON=python3.12] sh install.sh [/opt/edge]
set -eu
wheels=$(dirname "$0")
prefix=${1:-/opt/edge}
python=${PYTHON:-python3}
umask 022 # the service runs as another user

has() { "$1" -I -c "import importlib.metadata as found; found.version('$2')" 2>/dev/null; }

# JetPack's TensorRT is a package of the system's Python.
system=
if [ -e /etc/nv_tegra_release ] || has "$python" tensorrt ||
    grep -qs '^include-system-site-packages = true' "$prefix/pyvenv.cfg"; then
    system=--system-site-packages
fi
# Debian and Ubuntu leave pip out of their Python, so it comes along as a wheel.
"$python" -m venv --without-pip $system "$prefix"
set -- "$wheels"/pip-*.whl
set -- "$prefix/bin/python" "$1/pip" --isolated --quiet

# ONNX Runtime's builds for the CPU and for GPUs share their files, and the one for GPUs does the work of both.
wanted=$(cat "$wheels/requirements.txt")
if has "$prefix/bin/python" onnxruntime-gpu; then
    wanted=$(echo "$wanted" | grep -v '^onnxruntime==')
fi
install() {
    "$@" --no-index --no-deps --find-links "$wheels" $wanted && return
    echo "The wheels are for $(cat "$wheels/target.txt"). This is $("$prefix/bin/python" -V), $(uname -m)," \
        "$(getconf GNU_LIBC_VERSION). If they differ, name another Python in PYTHON, or make the wheels again." >&2
    exit 1
}
if echo "$wanted" | grep -q '^onnxruntime_gpu==' && has "$prefix/bin/python" onnxruntime; then
    install "$@" install --dry-run --force-reinstall # nothing is removed for wheels that do not fit
    "$@" uninstall --yes onnxruntime
fi
# Forced, so that a new build of the same version replaces the old one.
install "$@" install --force-reinstall
echo "Installed. Try it with: $prefix/bin/edge demo --parts 20"
