#include "broker/io/poll_sources.h"

static short socket_events(const zmq_pollitem_t *source) {
    int events = 0;
    zmq_getsockopt(source->socket, ZMQ_EVENTS, &events, &(size_t){sizeof events});
    return (short)(events & source->events);
}

/* A socket's descriptor becomes readable at any change since the socket was last used. */
static struct pollfd descriptor_of(const zmq_pollitem_t *source) {
    struct pollfd descriptor = {.fd = source->fd};
    if (source->socket)
        zmq_getsockopt(source->socket, ZMQ_FD, &descriptor.fd, &(size_t){sizeof descriptor.fd});
    if (source->socket ? source->events : source->events & ZMQ_POLLIN)
        descriptor.events |= POLLIN;
    if (!source->socket && source->events & ZMQ_POLLOUT)
        descriptor.events |= POLLOUT;
    return descriptor;
}

static short descriptor_events(short revents) {
    return (short)((revents & POLLIN ? ZMQ_POLLIN : 0) | (revents & POLLOUT ? ZMQ_POLLOUT : 0) |
                   (revents & ~(POLLIN | POLLOUT) ? ZMQ_POLLERR : 0));
}

bool mc_poll_sources(zmq_pollitem_t *sources, struct pollfd *descriptors, size_t count,
                     int wait_ms) {
    bool is_ready = false;
    for (size_t i = 0; i < count; i++) {
        descriptors[i] = descriptor_of(&sources[i]);
        sources[i].revents = 0;
        if (sources[i].socket)
            sources[i].revents = socket_events(&sources[i]);
        is_ready |= sources[i].revents != 0;
    }
    if (poll(descriptors, count, is_ready ? 0 : wait_ms) <= 0)
        return is_ready;
    for (size_t i = 0; i < count; i++) {
        if (!descriptors[i].revents || sources[i].revents)
            continue;
        if (sources[i].socket)
            sources[i].revents = socket_events(&sources[i]);
        else
            sources[i].revents = descriptor_events(descriptors[i].revents);
        is_ready |= sources[i].revents != 0;
    }
    return is_ready;
}
