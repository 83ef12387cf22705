#!/bin/sh
# Turns a fresh Debian system into the base image. Runs inside it, as root.
set -eu

useradd --uid 1000 --user-group --create-home --shell /bin/bash user
install -d -o user -g user /workspace /home/user/.local /home/user/.local/bin

# Without !fqdn, every sudo would first look up the sandbox's host name.
printf '%s\n' 'Defaults !fqdn' 'user ALL=(ALL:ALL) NOPASSWD: ALL' >/etc/sudoers.d/user
chmod 0440 /etc/sudoers.d/user

# Like pip, "npm install -g" installs to ~/.local and needs no sudo.
echo 'prefix=/home/user/.local' >/home/user/.npmrc
chown user:user /home/user/.npmrc

# From the archive, each program loads the locale with one file and not twelve.
localedef --add-to-archive /usr/lib/locale/C.utf8

find /usr/share/doc /usr/share/man /usr/share/info -mindepth 1 ! -type d ! -name copyright -delete

# These were copied from the build host, or describe the build.
rm -f /etc/resolv.conf /etc/hostname /var/cache/debconf/*-old /var/lib/dpkg/*-old
: >/etc/resolv.conf
echo sandbox >/etc/hostname
printf '127.0.0.1\tlocalhost sandbox\n::1\tlocalhost\n' >/etc/hosts
find /var/log -type f -delete
