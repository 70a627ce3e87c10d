"""Takes from Python, in each of kbuild's processes, what it has only on Linux."""

import mmap
import os
import select
import signal

from kbuild.core import process

LINUX_ONLY = {
    os: "memfd_create sched_getaffinity sched_setaffinity pipe2 eventfd pidfd_open fdatasync posix_fallocate "
    "posix_fadvise copy_file_range splice waitid getxattr O_TMPFILE O_PATH",
    mmap: "MADV_HUGEPAGE MAP_POPULATE",
    select: "epoll",
    signal: "sigtimedwait sigwaitinfo pidfd_send_signal",
}
for module, names in LINUX_ONLY.items():
    for name in names.split():
        vars(module).pop(name, None)
process.can_fork = lambda: False
