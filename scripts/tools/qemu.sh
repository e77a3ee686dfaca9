# shellcheck shell=bash
# An emulator and a Debian kernel, in .tools/kernel, for what this machine's kernel may lack: IPIP and SCTP.

from_debian_kernel() {
  local package
  have apt-get && { apt-cache show "linux-image-cloud-$ARCH" || as_root apt-get update; } &&
    package=$(apt-cache depends "linux-image-cloud-$ARCH" | grep -om1 'linux-image-[0-9][^ >]*') &&
    from_deb "$package" && mkdir -p "$TOOLS/kernel" && ln -sf "$PWD"/boot/vmlinuz-* "$TOOLS/kernel/image" &&
    ln -sfn "$(find "$PWD" -path '*/lib/modules' -prune -print)" "$TOOLS/kernel/modules"
}

provide qemu "have qemu-system-$(uname -m)" "from_apt qemu-system-$(by_arch x86 arm)"
provide "Debian's cloud kernel" "[ -f ${TOOLS@Q}/kernel/image ] && [ -d ${TOOLS@Q}/kernel/modules ]" from_debian_kernel
