#!/bin/sh
# The guest's first process. The kernel passes it the name of the test to run.
export PATH=/bin TORTIE_BIN_DIR=/bin TORTIE_TEST_GUEST=1 TORTIE_TEST_PATIENCE=300
busybox mount -t proc proc /proc
busybox mount -t sysfs sysfs /sys
busybox mount -t devtmpfs devtmpfs /dev
# Modules are left for the kernel to load when the agent first needs them, as on a real node.
busybox depmod
/bin/tests --exact "$1" --nocapture
busybox poweroff -f
