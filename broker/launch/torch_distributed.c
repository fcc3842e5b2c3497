#include "broker/launch/torch_distributed.h"

#include <netinet/in.h>
#include <stdlib.h>
#include <unistd.h>

struct mc_master_port {
    int fd, number, refs;
};

mc_status mc_master_port_new(mc_master_port **out, mc_error *err) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    bool is_bound = fd >= 0 && bind(fd, (struct sockaddr *)&address, sizeof address) == 0 &&
                    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
                    getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof address}) == 0;
    *out = is_bound ? malloc(sizeof **out) : NULL;
    if (*out) {
        **out = (mc_master_port){.fd = fd, .number = ntohs(address.sin_port), .refs = 1};
        return MC_OK;
    }
    mc_error_set(err, MC_FAILED, "no port for MASTER_PORT: %m");
    if (fd >= 0)
        close(fd);
    return MC_FAILED;
}

mc_master_port *mc_master_port_ref(mc_master_port *port) {
    port->refs++;
    return port;
}

void mc_master_port_unref(mc_master_port **port) {
    if (*port && --(*port)->refs == 0) {
        close((*port)->fd);
        free(*port);
    }
    *port = NULL;
}

static mc_value with_number(mc_arena *arena, mc_value env, const char *name, int number) {
    char text[16];
    snprintf(text, sizeof text, "%d", number);
    return mc_map_with(arena, env, name, mc_str_copy(arena, text));
}

/* Left to itself, gloo listens on the address of the host's name. */
mc_value mc_torch_environment(mc_arena *arena, const mc_mesh_config *mesh, int32_t rank,
                              const mc_master_port *port) {
    mc_value env = mesh->env;
    if (!mc_map_get(env, "GLOO_SOCKET_IFNAME").kind)
        env = mc_map_with(arena, env, "GLOO_SOCKET_IFNAME", mc_str("lo"));
    env = with_number(arena, env, "RANK", rank);
    env = with_number(arena, env, "LOCAL_RANK", rank);
    env = with_number(arena, env, "WORLD_SIZE", mc_slice_count(&mesh->shape));
    env = with_number(arena, env, "LOCAL_WORLD_SIZE", mc_slice_count(&mesh->shape));
    env = with_number(arena, env, "MASTER_PORT", port->number);
    return mc_map_with(arena, env, "MASTER_ADDR", mc_str("127.0.0.1"));
}
