# Sourced by the tests that need cgroup v2. They fill $root, and boot it in an emulated machine with Debian's cloud kernel.
# Needs Debian on x86-64, and root if a package is missing. The kernel is unpacked into a cache, not installed.
cache=${XDG_CACHE_HOME:-$HOME/.cache}/kuntur/cloud-kernel
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
root=$scratch/root

install_packages() {
  local packages=(qemu-system-x86 busybox-static cpio)
  if [[ -d $cache && $(dpkg-query -W -f '${db:Status-Status}\n' "${packages[@]}" 2>&1 | sort -u) == installed ]]; then
    return
  fi
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${packages[@]}" >/dev/null
}

fetch_kernel() (
  [[ -d $cache ]] && return
  cd "$scratch"
  package=$(apt-cache depends linux-image-cloud-amd64 | awk '/Depends: linux-image/ { print $2 }')
  apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$package"
  dpkg-deb --fsys-tarfile ./*.deb | tar -x --wildcards '*/vmlinuz-*' '*/brd.ko*'
  mkdir -p kernel "$(dirname "$cache")"
  mv boot/vmlinuz-* kernel/vmlinuz
  find . -path '*/modules/*' -name 'brd.ko*' -exec mv {} kernel/brd.ko \;
  mv kernel "$cache"
)

# Copies a program with the libraries that it is linked to.
add_program() {
  cp "$1" "$root/$2"
  for library in $(ldd "$1" 2>/dev/null | grep -o '/[^ ]*'); do cp --parents "$library" "$root"; done
}

# boot TEXT SECONDS succeeds if the machine prints a line that begins with the text.
boot() {
  chmod -R a+rX "$root"
  (cd "$root" && find . | cpio --quiet --create --format=newc --owner=0:0) >"$scratch/initramfs"
  timeout --foreground "$2" qemu-system-x86_64 -accel tcg -m 1536 -nodefaults -display none -serial stdio -no-reboot \
    -kernel "$cache/vmlinuz" -initrd "$scratch/initramfs" \
    -append 'console=ttyS0 loglevel=1 panic=-1 mitigations=off' </dev/null | tee "$scratch/console"
  grep -q "^$1" "$scratch/console"
}

install_packages
fetch_kernel
