#!/usr/bin/env bash
# Runs as root in the virtual machine, where the package is installed.
set -eux
trap 'journalctl --no-pager -u cld' EXIT
cd /tmp

# y = Neg(x) as an ONNX file, with x of 4 floats.
printf '\x08\x08\x3a\x23\x0a\x0b\x0a\x01x\x12\x01y\x22\x03Neg' >model.onnx
printf '\x5a\x0f\x0a\x01x\x12\x0a\x0a\x08\x08\x01\x12\x04\x0a\x02\x08\x04' >>model.onnx
printf '\x62\x03\x0a\x01y\x42\x02\x10\x11' >>model.onnx
install -D -m 644 model.onnx /var/lib/models/model.onnx
printf '[model negate]\npath = /var/lib/models/model.onnx\n' >>/etc/cld/cld.ini
useradd --groups cld member
useradd stranger

systemctl start cld
folder=$(stat -c %i /run/cld)
runuser -u member -- cldctl bench --name negate --seconds 1
runuser -u member -- cldctl doctor
runuser -u stranger -- cldctl doctor | grep 'usermod -aG cld stranger'

# shellcheck disable=SC2046
gcc -o hello /opt/main.c $(pkg-config --cflags --libs cld)
runuser -u member -- ./hello

# shellcheck disable=SC2046
gcc -o vector-add /opt/vector-add.c $(pkg-config --cflags --libs cld)
useradd --groups cld,cld-kernels author
runuser -u author -- ./vector-add | grep -x '11 22 33 44'
runuser -u member -- ./vector-add 2>&1 | grep 'needs the group cld-kernels'

printf '[user member]\njobs = 7\n' >>/etc/cld/cld.ini
systemctl reload cld
runuser -u member -- cldctl quotas | grep 'of 7$'

# A client starts it again, by the socket.
systemctl stop cld.service
runuser -u member -- cldctl bench --name negate --seconds 1
[ "$(stat -c %i /run/cld)" = "$folder" ]
[ "$(systemctl show --value --property NRestarts cld)" = 0 ]
[ -z "$(journalctl --quiet --priority warning _SYSTEMD_UNIT=cld.service)" ]
systemd-analyze security cld | tail -1
echo 'all checks passed'
