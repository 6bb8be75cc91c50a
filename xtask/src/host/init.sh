#!/bin/busybox sh
# shellcheck shell=dash
# The guest's first process. It runs the tests in the host's files, and keeps all changes in memory.
set -e
/bin/busybox --install -s /bin
mkdir -p /host /changes /guest
for module in /modules/*; do insmod "$module"; done

# A guest with another CPU has a system of its own over them.
layers=
for layer in system host; do
    [ -d "/$layer" ] || continue
    mount -t 9p -o ro,trans=virtio,version=9p2000.L,msize=512000,cache=loose "$layer" "/$layer"
    layers="$layers:/$layer"
done
mount -t tmpfs tmpfs /changes
mkdir /changes/upper /changes/work
mount -t overlay -o "lowerdir=${layers#:},upperdir=/changes/upper,workdir=/changes/work" overlay /guest
mount -t proc proc /guest/proc
mount -t sysfs sysfs /guest/sys
mount -t cgroup2 cgroup2 /guest/sys/fs/cgroup
mount -t devtmpfs devtmpfs /guest/dev
mkdir /guest/dev/shm
ln -s /proc/self/fd /guest/dev/fd
ip link set lo up
# The kernel would lower the highest rate, as an emulated interrupt takes so long.
echo 0 > /guest/proc/sys/kernel/perf_cpu_time_max_percent

echo "Linux $(uname -rm), $(grep -m 1 KernelPageSize /guest/proc/self/smaps | tr -s ' ')"
cp /bin/busybox /tests /guest
# In a mere chroot, no test could make a user namespace.
exec switch_root /guest /busybox sh /tests
