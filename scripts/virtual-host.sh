#!/bin/bash
# Runs a command as root in an emulated amd64 machine with Debian's kernel, cgroup v2, AppArmor and no network:
#   virtual-host.sh ROOT-ARCHIVE FOLDER COMMAND...
# The machine gets a copy of FOLDER as its working directory. KERNEL_ARGS is added to the kernel's command line.
set -euo pipefail

((EUID == 0)) || exec sudo env "KERNEL_ARGS=${KERNEL_ARGS-}" "$0" "$@"
archive=$(realpath "$1") folder=$(realpath "$2")
shift 2

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
mkdir root
tar -xf "$archive" -C root

# The cloud kernel has NVMe and ext4 built in, so it needs no initrd.
kernel=$(apt-cache depends linux-image-cloud-amd64 | awk '$1 == "Depends:" { print $2; exit }')
apt-get -qq -o APT::Sandbox::User=root download "$kernel" kmod apparmor
for package in *.deb; do
  dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink -C root
done
chroot root depmod "${kernel#linux-image-}"

cp -a "$folder" root/work
cat >root/init <<END
#!/bin/bash
export PATH=/usr/sbin:/usr/bin HOME=/root
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t securityfs security /sys/kernel/security
mount -t cgroup2 cgroup /sys/fs/cgroup
mkdir /dev/pts /dev/shm
mount -t devpts devpts /dev/pts
ln -s /proc/self/fd /dev/fd
modprobe overlay
cd /work
echo "Linux \$(uname -r), with the controllers \$(cat /sys/fs/cgroup/cgroup.controllers)"
${*@Q}
echo "virtual-host: exit status \$?"
echo b >/proc/sysrq-trigger
END
chmod +x root/init
mke2fs -q -t ext4 -d root disk 8G

qemu-system-x86_64 -accel tcg -cpu max -smp 2 -m 4G -nic none -nographic -no-reboot \
  -drive file=disk,format=raw,if=none,id=disk,cache=unsafe -device nvme,drive=disk,serial=disk \
  -kernel root/boot/vmlinuz-* \
  -append "root=/dev/nvme0n1 rootwait rw init=/init console=ttyS0 quiet panic=-1 ${KERNEL_ARGS-}" </dev/null | tee console
grep -q "^virtual-host: exit status 0" console
