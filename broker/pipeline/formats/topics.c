#include "broker/pipeline/formats/topics.h"

#include <stdlib.h>

enum { MOST_TOPICS = 256 };

static bool same_topic(mc_msg *a, mc_msg *b) {
    if (!a->count || !b->count)
        return a->count == b->count;
    mc_bytes x = *mc_msg_frames(a);
    mc_bytes y = *mc_msg_frames(b);
    return x.size == y.size && (!x.data || !y.data || memcmp(x.data, y.data, x.size) == 0);
}

mc_topic_entry *mc_topic_table_get(mc_topic_table *table, mc_msg *topic) {
    mc_topic_entry *entry = table->first;
    while (entry && !same_topic(&entry->topic, topic))
        entry = entry->next;
    return entry;
}

mc_status mc_topic_table_find(mc_topic_table *table, mc_msg *topic, size_t entry_bytes,
                              mc_topic_entry **out, mc_error *err) {
    assert(entry_bytes >= sizeof(mc_topic_entry));
    *out = mc_topic_table_get(table, topic);
    if (*out)
        return MC_OK;
    if (table->count == MOST_TOPICS)
        return mc_fail(err, MC_TOO_LARGE, "block and sequence follow at most %d topics",
                       MOST_TOPICS);
    mc_topic_entry *entry = calloc(1, entry_bytes);
    if (!entry)
        return mc_fail_memory(err);
    entry->next = table->first;
    table->first = entry;
    table->count++;
    *out = entry;
    return mc_msg_share(topic, &entry->topic, err);
}

void mc_topic_table_clear(mc_topic_table *table) {
    while (table->first) {
        mc_topic_entry *entry = table->first;
        table->first = entry->next;
        mc_msg_clear(&entry->topic);
        free(entry);
    }
    table->count = 0;
}
