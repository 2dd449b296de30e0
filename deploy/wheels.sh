#!/bin/sh
# Gathers the runtime's wheels and their installer in a folder, for a line PC with no network. See docs/install.md.
set -eu
source=$(cd "$(dirname "$0")/.." && pwd)
folder=${1:-dist/offline}
python=${PYTHON:-python3}
version=${FOR_PYTHON:-$("$python" -c 'import sysconfig; print(sysconfig.get_python_version())')}
arch=${FOR_ARCH:-$(uname -m)}
glibc=${FOR_GLIBC:-$(getconf GNU_LIBC_VERSION | cut -d' ' -f2)}
extras=${EXTRAS:+[$EXTRAS]}

# The folder changes only once everything has arrived.
new=$(mktemp -d)
trap 'rm -rf "$new"' EXIT
rm -rf "$source/build/lib" # setuptools would pack modules that an earlier build left there
"$python" -m pip wheel --quiet --no-deps --wheel-dir "$new" "$source"
# pip takes no older glibc for granted, so each is named.
platforms="$(seq -f "--platform=manylinux_2_%g_$arch" "${glibc#2.}" -1 17) --platform=manylinux2014_$arch"
set -f # ALSO has brackets
# ONNX Runtime is named, because the wheel does not ask for it when this machine has the build for GPUs.
# tomli is for Python 3.10: pip reads markers as this Python would, whatever the target.
"$python" -m pip download --quiet --only-binary=:all: --python-version "$version" $platforms --dest "$new" \
    "$(find "$new" -name 'edge_inspection-*.whl')$extras" onnxruntime pip tomli ${ALSO:-}
set +f
! ls "$new" | grep -q '^onnxruntime_gpu-' || rm "$new"/onnxruntime-*.whl # the two share their files
wheels=$(ls "$new")
echo "$wheels" | sed -E 's/^([^-]+)-([^-]+)-.*/\1==\2/' >"$new/requirements.txt"
echo "Python $version, $arch, glibc $glibc or later" >"$new/target.txt"
cp "$source/deploy/install.sh" "$new"

mkdir -p "$folder"
[ ! -e "$folder/target.txt" ] || rm -f "$folder"/*.whl
cp "$new"/* "$folder"
echo "$folder is for $(cat "$folder/target.txt"). Copy it to the line PC, and run its install.sh there with sudo sh."
