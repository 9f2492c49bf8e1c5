/* Packets with descriptors. */
#include "common/wire.h"

union rights {
    struct cmsghdr header;
    char room[CMSG_SPACE(sizeof(int))];
};

int wire_send(int socket, const void *message, size_t size, int fd, int flags)
{
    struct iovec part = {(void *)message, size};
    struct msghdr packet = {.msg_iov = &part, .msg_iovlen = 1};
    union rights rights = {.room = {0}};
    if (fd >= 0) {
        rights.header.cmsg_len = CMSG_LEN(sizeof fd);
        rights.header.cmsg_level = SOL_SOCKET;
        rights.header.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&rights.header), &fd, sizeof fd);
        packet.msg_control = &rights;
        packet.msg_controllen = sizeof rights;
    }
    while (sendmsg(socket, &packet, flags | MSG_NOSIGNAL) < 0)
        if (errno != EINTR)
            return errno == EAGAIN ? -EAGAIN : fail_errno("cannot send to the other process");
    return 0;
}

ssize_t wire_receive(int socket, void *message, size_t room, int *fd, int flags)
{
    struct iovec part = {message, room};
    union rights rights;
    /* The unpadded length lets in one descriptor and no more. */
    struct msghdr packet = {
        .msg_iov = &part, .msg_iovlen = 1, .msg_control = &rights, .msg_controllen = CMSG_LEN(sizeof *fd)};
    ssize_t size;
    *fd = -1;
    while ((size = recvmsg(socket, &packet, flags | MSG_CMSG_CLOEXEC)) < 0)
        if (errno != EINTR)
            return errno == EAGAIN ? -EAGAIN : fail_errno("cannot hear the other process");
    struct cmsghdr *header = CMSG_FIRSTHDR(&packet);
    if (header && header->cmsg_type == SCM_RIGHTS && header->cmsg_len == CMSG_LEN(sizeof *fd))
        memcpy(fd, CMSG_DATA(header), sizeof *fd);
    if (size > 0 && !(packet.msg_flags & (MSG_TRUNC | MSG_CTRUNC)))
        return size;
    close_if_open(*fd);
    *fd = -1;
    if (size == 0)
        return fail(EPIPE, "the other process has gone");
    return fail(EMSGSIZE, "a message was cut short: it is too long, or too many files are open");
}

socklen_t wire_address(const char *name, size_t most, bool abstract, struct sockaddr_un *address)
{
    size_t length = strnlen(name, MIN(most, sizeof address->sun_path - 1));
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    memcpy(address->sun_path + abstract, name, length);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + length);
}

int wire_dial(const char *name, size_t most, bool abstract)
{
    struct sockaddr_un address;
    socklen_t size = wire_address(name, most, abstract, &address);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return fail_errno("cannot make a socket");
    if (connect(fd, (struct sockaddr *)&address, size) == 0)
        return fd;
    int result = fail_errno("%.*s", (int)strnlen(name, most), name);
    close(fd);
    return result;
}

void close_if_open(int fd)
{
    if (fd >= 0)
        close(fd);
}
