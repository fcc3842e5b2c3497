#ifndef MESHCAST_VERSION_H
#define MESHCAST_VERSION_H

#define MC_VERSION "0.1.0"

/* The `v` of a request, and of a worker's hello. */
#define MC_PROTOCOL_VERSION 1

#endif
