#!/bin/busybox sh
# The arm64 guest's first process. It runs nothing but what the test tells it to.
set -e
# Collecting garbage is much of what an emulated Go program costs.
export PATH=/bin GOGC=400
/bin/busybox --install -s /bin
mkdir -p /proc /sys /dev /var
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t tracefs tracefs /sys/kernel/tracing
mount -t tmpfs tmpfs /var
mkdir /var/log
for module in /modules/*; do insmod "$module"; done
hostname cp-1
ip link set lo up
ip link set eth0 up
ip address add 10.0.2.15/24 dev eth0

until [ -e /dev/vport*p4 ]; do sleep 1; done
ln -s /dev/vport*p1 /dev/shell
ln -s /dev/vport*p2 /dev/audit
ln -s /dev/vport*p3 /dev/records
ln -s /dev/vport*p4 /dev/writes
# A port can be opened only once. Each line on this one is a command.
exec 3<>/dev/shell
echo "booted Linux $(uname -r)"
set +e
while read -r command; do
    sh -c "$command" </dev/null
    echo "@exit $?"
done <&3 >&3 2>&1
