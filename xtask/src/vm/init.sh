#!/bin/busybox sh
# The guest's first process: a node with containerd and a kubelet.
set -e
# Collecting garbage is much of what an emulated Go program costs.
export PATH=/bin GOGC=400
if [ "$1" != moved ]; then
    # runc cannot pivot_root out of an initramfs.
    /bin/busybox --install -s /bin
    mkdir /moved
    mount -t tmpfs -o size=90%,mode=755 tmpfs /moved
    for entry in /*; do
        case $entry in /moved | /dev) ;; *) cp -a "$entry" /moved/ ;; esac
    done
    mkdir /moved/dev
    mount -t devtmpfs devtmpfs /moved/dev
    exec switch_root /moved /init moved
fi

mkdir -p /proc /sys /run /tmp /dev/pts /dev/shm /var/log /var/run /var/lib
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t devpts devpts /dev/pts
mount --make-rshared /
for module in /modules/*; do insmod "$module"; done
hostname cp-1
echo '127.0.0.1 localhost cp-1' >/etc/hosts
touch /etc/resolv.conf
cat /proc/sys/kernel/random/uuid | tr -d - >/etc/machine-id
ip link set lo up
ip link set eth0 up
ip address add 10.0.2.15/24 dev eth0
ip route add default via 10.0.2.2
echo "booted Linux $(uname -r)"

# The guest ends when one of these does, so that the test need not wait.
service() {
    "$@" >"/var/log/$1.log" 2>&1 || tail -n 30 "/var/log/$1.log"
    poweroff -f
}
service containerd --config /etc/node/containerd.toml &
until [ -S /run/containerd/containerd.sock ]; do sleep 1; done
for image in /images/*; do ctr -n k8s.io images import "$image"; done
service kubelet --config /etc/node/kubelet.yaml --kubeconfig /etc/node/kubelet.conf --node-ip 10.0.2.15 \
    --housekeeping-interval 10m &

# The test's way in when the API server is down: each line on the second serial port is a command.
stty -F /dev/ttyS1 raw -echo
set +e
while read -r command; do
    sh -c "$command" </dev/null
    echo "@exit $?"
done </dev/ttyS1 >/dev/ttyS1 2>&1
