#include "broker/core/clients/pipeline_client.h"

#include "broker/core/clients/id_index.h"
#include "broker/core/state.h"
#include "codec/base/text.h"

mc_step_source *mc_core_add_pipeline(mc_core *core, const char *name, struct mc_pipeline *pipeline,
                                     const mc_pipeline_handlers *handlers) {
    mc_pipeline_client *client = malloc(sizeof *client + strlen(name) + 1);
    if (!client)
        return NULL;
    *client = (mc_pipeline_client){.entry = {.kind = MC_CLIENT_PIPELINE, .pipeline = pipeline},
                                   .handlers = handlers};
    memcpy(client->name, name, strlen(name) + 1);
    LL_PREPEND(core->clients.pipelines, client);
    return &client->entry;
}

void mc_core_remove_pipeline(mc_core *core, mc_step_source **source) {
    mc_pipeline_client *client = (mc_pipeline_client *)*source;
    if (!client)
        return;
    while (client->entry.requests)
        mc_request_stop(core, client->entry.requests, MC_CANCELLED, "its pipeline has ended");
    mc_actions_drop_replies(&core->actions, client->entry.pipeline);
    LL_DELETE(core->clients.pipelines, client);
    free(client);
    *source = NULL;
}

/* Without memory for the index the step runs to its end, which does no harm. */
void mc_core_cancel_step(mc_core *core, mc_step_source *source, int64_t id) {
    mc_error err;
    mc_request *request =
        mc_id_index_update(source, &err) ? NULL : mc_id_index_find(source, mc_int(id));
    if (request)
        mc_request_stop(core, request, MC_CANCELLED, "its result is no longer wanted");
}

mc_status mc_pipeline_client_find(const mc_core *core, const char *name,
                                  const mc_pipeline_client **out, mc_error *err) {
    for (*out = core->clients.pipelines; *out; *out = (*out)->next)
        if (strcmp(name, (*out)->name) == 0)
            return MC_OK;
    char known[400] = "";
    for (const mc_pipeline_client *each = core->clients.pipelines; each; each = each->next)
        mc_text_list(known, sizeof known, each->name);
    return mc_fail(err, MC_NOT_FOUND, "unknown pipeline '%.60s' (known: %s)", name,
                   *known ? known : "none");
}
