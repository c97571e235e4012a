#!/bin/bash
# Makes the images of examples/shop from Debian's packages, as "docker save" would write them: example-images.sh ARCHIVE
# The packages are only unpacked. Installing them would start their servers on this machine.
set -euo pipefail

archive=$(realpath -m "$1")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
chmod 755 . # apt downloads as a user of its own
umask 022
mkdir -p lists/partial debs/partial root/{etc,tmp} root/usr/{bin,sbin,lib,lib64}
ln -s usr/{bin,sbin,lib,lib64} root
touch status # as if nothing were installed, so that every library comes too
apt=(apt-get -qq -o "Dir::State::Lists=$scratch/lists" -o "Dir::State::status=$scratch/status"
  -o "Dir::Cache::Archives=$scratch/debs" -o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache= -o Debug::NoLocking=1)
"${apt[@]}" update
"${apt[@]}" install --download-only --no-install-recommends nginx postgresql busybox-static

# Perl serves only the packages' own scripts, and LLVM only the compilation of queries.
rm -f debs/lib{perl,llvm,z3}*
for package in debs/{lib*,zlib*,tzdata_*,nginx_*,postgresql-[0-9]*,postgresql-client-[0-9]*,busybox-static_*}; do
  dpkg-deb --fsys-tarfile "$package" | tar -x -C root --keep-directory-symlink \
    --exclude={./usr/share/{doc,man,locale},gconv,bitcode,'llvmjit*'}
done
for program in $(root/bin/busybox --list); do
  [[ -e root/bin/$program ]] || ln -s busybox "root/bin/$program"
done
printf '%s\n' root:x:0:0::/: postgres:x:999:999::/tmp: >root/etc/passwd
chmod 1777 root/tmp
tar -cf layer.tar -C root --owner=0 --group=0 .

postgres=$(cd root && echo usr/lib/postgresql/*/bin)
digest=$(sha256sum layer.tar)
# config SIGNAL prints the configuration of an image whose server stops on that signal.
config() {
  cat <<JSON
{"os": "linux", "architecture": "$(go env GOHOSTARCH)",
 "config": {"Env": ["PATH=/usr/sbin:/usr/bin:/$postgres"], "StopSignal": "$1"},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:${digest%% *}"]}}
JSON
}
config SIGQUIT >nginx.json
config SIGINT >postgres.json
cat >manifest.json <<JSON
[{"Config": "nginx.json", "RepoTags": ["localhost/shop-nginx:v1"], "Layers": ["layer.tar"]},
 {"Config": "postgres.json", "RepoTags": ["localhost/shop-postgres:v1"], "Layers": ["layer.tar"]}]
JSON
mkdir -p "${archive%/*}"
tar -cf "$archive.part" manifest.json nginx.json postgres.json layer.tar
mv "$archive.part" "$archive"
