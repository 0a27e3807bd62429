# shellcheck shell=bash disable=SC2034,SC2154
# Installs what a command needs and this machine lacks. Sourced by ./dev, which sets `root`.

build_packages=(
    gcc libc6-dev cmake ninja-build pkg-config protobuf-c-compiler libprotobuf-c-dev libuv1-dev
    libssl-dev ocl-icd-opencl-dev libclblast-dev libcjson-dev libutf8proc-dev
    libstb-dev libnanomsg-dev libevent-dev libsystemd-dev zlib1g-dev libseccomp-dev
)
package_packages=(dpkg-dev file)
test_packages=(g++ libcmocka-dev oclgrind systemd "${package_packages[@]}")
lint_packages=(clang-format-14 clang-tidy-14 shellcheck) # Other releases format differently.

python=$root/build/venv/bin/python

say() { printf 'dev: %s\n' "$*" >&2; }

fail() {
    say "$@"
    exit 1
}

# install_packages PACKAGE...
install_packages() {
    # On other systems, CMake names whatever is missing.
    command -v dpkg-query >/dev/null || return 0
    local missing=() package apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -y)
    for package; do
        dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null | grep -x installed >/dev/null ||
            missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0

    say "installing ${missing[*]}"
    if [ "$(id -u)" -ne 0 ]; then
        command -v sudo >/dev/null || fail "ask an administrator to: apt-get install ${missing[*]}"
        apt=(sudo "${apt[@]}")
    fi
    # One unreachable third-party source should not stop the installation.
    "${apt[@]}" update >&2 || say "could not update every package list"
    "${apt[@]}" install --no-install-recommends "${missing[@]}" >&2
}

# install_driver [pocl]: PoCL, if it is asked for or there is no OpenCL driver at all.
install_driver() {
    if [ $# -gt 0 ] || { [ -z "${OCL_ICD_VENDORS-}" ] && ! compgen -G '/etc/OpenCL/vendors/*.icd' >/dev/null; }; then
        install_packages pocl-opencl-icd
    fi
}

# install_python NAME: requirements/NAME.txt, in the environment that $python belongs to.
install_python() {
    local venv=${python%/bin/python} wanted
    if [ ! -x "$venv/bin/pip" ]; then
        python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv ca-certificates
        python3 -m venv "$venv"
    fi
    wanted=$(cat "$root"/requirements/*.txt | sha256sum)
    [ "$(cat "$venv/$1.installed" 2>/dev/null)" != "$wanted" ] || return 0
    say "installing the Python packages of requirements/$1.txt"
    "$python" -m pip install --quiet --disable-pip-version-check -r "$root/requirements/$1.txt" >&2
    echo "$wanted" >"$venv/$1.installed"
}
