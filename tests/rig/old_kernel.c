/* Preloaded, it makes a pidfd give no exit status, as before Linux 6.15.
   With NO_CONNECTOR set, the proc connector is refused too, as in a container. */
#define _GNU_SOURCE
#include <errno.h>
#include <linux/netlink.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PIDFD_GET_INFO 0xC040FF0B

int ioctl(int descriptor, unsigned long request, ...) {
    va_list rest;
    va_start(rest, request);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    if ((unsigned)request == PIDFD_GET_INFO) return errno = ENOTTY, -1;
    return syscall(SYS_ioctl, descriptor, request, argument);
}

int socket(int family, int kind, int protocol) {
    if (family == AF_NETLINK && protocol == NETLINK_CONNECTOR && getenv("NO_CONNECTOR"))
        return errno = EPROTONOSUPPORT, -1;
    return syscall(SYS_socket, family, kind, protocol);
}
