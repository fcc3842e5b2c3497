/* What an input remembers for each topic, as each is a stream of its own. */
#ifndef MC_BROKER_PIPELINE_FORMATS_TOPICS_H
#define MC_BROKER_PIPELINE_FORMATS_TOPICS_H

#include "codec/msgpack/message.h"

/* The first member of the struct that the table's user keeps for a topic. */
typedef struct mc_topic_entry {
    struct mc_topic_entry *next;
    mc_msg topic; /* empty, or that one frame */
} mc_topic_entry;

/* Zeroed, it is empty. */
typedef struct {
    mc_topic_entry *first;
    size_t count;
} mc_topic_table;

/* The topic's entry, or NULL. */
mc_topic_entry *mc_topic_table_get(mc_topic_table *table, mc_msg *topic);

/* Finds the topic's entry, or adds a zeroed one of `entry_bytes`. Fails on a 257th topic. */
mc_status mc_topic_table_find(mc_topic_table *table, mc_msg *topic, size_t entry_bytes,
                              mc_topic_entry **out, mc_error *err);

void mc_topic_table_clear(mc_topic_table *table);

#endif
