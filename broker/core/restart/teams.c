#include "broker/core/restart/teams.h"

#include "broker/core/state.h"

/* A team is named by one of its ranks. */
void mc_teams_join(mc_mesh *mesh, const mc_slice *group) {
    int32_t team = -1;
    for (int32_t i = 0, count = mc_slice_count(group); i < count; i++) {
        int32_t member = mc_slice_rank(group, i);
        if (member >= mesh->count) /* it is retired */
            continue;
        int32_t other = mesh->workers[member]->team;
        team = team < 0 ? other : team;
        for (int32_t rank = 0; other != team && rank < mesh->count; rank++)
            if (mesh->workers[rank]->team == other)
                mesh->workers[rank]->team = team;
    }
}
