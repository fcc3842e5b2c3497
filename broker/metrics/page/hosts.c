#include "broker/metrics/page/hosts.h"

#include <arpa/inet.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

enum { NAME_BYTES = 256 };

static bool drop_port(const char *header, char name[NAME_BYTES]) {
    bool is_bracketed = *header == '[';
    const char *start = header + is_bracketed;
    size_t size = strcspn(start, is_bracketed ? "]" : ":");
    const char *port = start + size + (is_bracketed && start[size]);
    if (size >= NAME_BYTES || (is_bracketed && !start[size]) ||
        (*port && (*port != ':' || port[1 + strspn(port + 1, "0123456789")])))
        return false;
    memcpy(name, start, size);
    name[size] = '\0';
    return true;
}

/* No web site can stand behind a bare address. */
static bool is_own_address(const mc_status_page_config *page, const char *name) {
    struct in_addr v4;
    struct in6_addr v6;
    if (inet_pton(AF_INET, name, &v4) == 1)
        return !page->is_on_loopback || ntohl(v4.s_addr) >> 24 == IN_LOOPBACKNET;
    return inet_pton(AF_INET6, name, &v6) == 1 &&
           (!page->is_on_loopback || IN6_IS_ADDR_LOOPBACK(&v6));
}

bool mc_is_own_host(const mc_status_page_config *page, const char *header) {
    char name[NAME_BYTES], machine[NAME_BYTES] = "";
    if (!header || !drop_port(header, name))
        return false;
    for (size_t i = 0; i < page->host_count; i++)
        if (strcasecmp(name, page->hosts[i]) == 0)
            return true;
    return strcasecmp(name, "localhost") == 0 || is_own_address(page, name) ||
           (gethostname(machine, sizeof machine - 1) == 0 && strcasecmp(name, machine) == 0);
}
