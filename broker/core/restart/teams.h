/* A team is the ranks of a mesh that have met in collectives, directly or through others. A rolling
 * restart replaces a team at one time, so that no collective mixes two versions. */
#ifndef MC_BROKER_CORE_RESTART_TEAMS_H
#define MC_BROKER_CORE_RESTART_TEAMS_H

#include "codec/mesh/select.h"

struct mc_mesh;

/* The ranks of `group` have met. */
void mc_teams_join(struct mc_mesh *mesh, const mc_slice *group);

#endif
