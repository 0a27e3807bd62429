#!/usr/bin/env bash
# check.sh PACKAGE FOLDER: installs the package in a fresh Debian, boots that in QEMU, and runs
# guest.sh there. The bare system is kept in FOLDER for the next time.
set -euo pipefail

package=$1 folder=$2 here=$(dirname "${BASH_SOURCE[0]}")
base=$folder/base system=$folder/system
mkdir -p "$folder"

if [ ! -e "$base.done" ]; then
    rm -rf "$base"
    # The package is built against this machine's libraries, so the guest is the same release.
    # shellcheck disable=SC2016 # apt expands these.
    read -r mirror release < <(apt-get indextargets --format '$(REPO_URI) $(RELEASE)' 'Label: Debian')
    debootstrap --variant=minbase "$release" "$base" "$mirror"
    chroot "$base" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends \
        systemd-sysv udev linux-image-cloud-amd64 pocl-opencl-icd gcc libc6-dev pkg-config
    touch "$base.done"
fi

rm -rf "$system"
cp -a "$base" "$system"
cp "$package" "$system/opt/cld.deb"
cp "$here/guest.sh" "$here/../../../client/examples/hello/main.c" "$system/opt/"
cp "$here/../../../client/examples/vector-add/main.c" "$system/opt/vector-add.c"
chroot "$system" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends /opt/cld.deb
mkfs.ext4 -qF -d "$system" "$folder/disk" 3G
rm -rf "$system"

timeout 1800 qemu-system-x86_64 -m 2G -smp 2 -cpu Westmere -nic none -nographic -no-reboot \
    -kernel "$base"/boot/vmlinuz-* -initrd "$base"/boot/initrd.img-* \
    -drive "file=$folder/disk,format=raw,if=virtio" \
    -append 'root=/dev/vda rw console=ttyS0 quiet panic=-1 systemd.run=/opt/guest.sh' </dev/null |
    tee "$folder/console"
grep -q ']: all checks passed' "$folder/console"
