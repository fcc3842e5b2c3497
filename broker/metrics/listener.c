#include "broker/metrics/listener.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { HOST_BYTES = 80, PORT_BYTES = 8 };

/* If the host is an interface's name, puts its first IPv4 address there, as ZeroMQ would. */
static void resolve_interface(char host[HOST_BYTES]) {
    struct ifaddrs *all;
    if (getifaddrs(&all) != 0)
        return;
    for (const struct ifaddrs *one = all; one; one = one->ifa_next)
        if (one->ifa_addr && one->ifa_addr->sa_family == AF_INET &&
            strcmp(one->ifa_name, host) == 0)
            inet_ntop(AF_INET, &((struct sockaddr_in *)one->ifa_addr)->sin_addr, host, HOST_BYTES);
    freeifaddrs(all);
}

static mc_status resolve(const char *endpoint, struct addrinfo **out, mc_error *err) {
    const char *start = endpoint + strlen("tcp://"), *colon = strrchr(start, ':');
    int bracket = *start == '[';
    char host[HOST_BYTES];
    snprintf(host, sizeof host, "%.*s", (int)(colon - start) - 2 * bracket, start + bracket);
    resolve_interface(host);
    struct addrinfo hints = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV,
                             .ai_socktype = SOCK_STREAM};
    if (getaddrinfo(*host == '*' ? "0.0.0.0" : host, colon[1] == '*' ? "0" : colon + 1, &hints,
                    out) != 0)
        return mc_fail(err, MC_FAILED, "this host has no address for '%s'", host);
    return MC_OK;
}

/* Leaves the resolved port in `address`. */
static mc_status listen_at(struct addrinfo *address, int *fd, mc_error *err) {
    *fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (*fd >= 0 && setsockopt(*fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
        bind(*fd, address->ai_addr, address->ai_addrlen) == 0 && listen(*fd, SOMAXCONN) == 0 &&
        getsockname(*fd, address->ai_addr, &address->ai_addrlen) == 0)
        return MC_OK;
    mc_error_set(err, MC_FAILED, "%m");
    if (*fd >= 0)
        close(*fd);
    return MC_FAILED;
}

mc_status mc_listener_open(const char *endpoint, mc_listener *out, mc_error *err) {
    struct addrinfo *address;
    char host[HOST_BYTES] = "", port[PORT_BYTES] = "";
    MC_TRY(resolve(endpoint, &address, err));
    mc_status status = listen_at(address, &out->fd, err);
    getnameinfo(address->ai_addr, address->ai_addrlen, host, sizeof host, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    snprintf(out->url, sizeof out->url,
             address->ai_family == AF_INET6 ? "http://[%s]:%s" : "http://%s:%s", host, port);
    freeaddrinfo(address);
    return status;
}
