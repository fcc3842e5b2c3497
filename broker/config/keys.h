/* The keys of a config, as tables. A section is a YAML map, and each of its keys is one row: its
 * name, type, default and help, and the field that it fills. The loader reads a section by its
 * table, and reference.c prints docs/config-keys.md from the same rows.
 *
 * A plain key needs no code:
 *     {.name = "grace_ms", MC_INT_FIELD(mc_limits, grace_ms), .min = 1, .max = INT32_MAX,
 *      .default_text = "30000", .help = "..."}
 * Any other has a `read` function. A table ends with a row that has no name. */
#ifndef MC_BROKER_CONFIG_KEYS_H
#define MC_BROKER_CONFIG_KEYS_H

#include "broker/config/loader.h"

#include <stddef.h>

typedef enum {
    MC_FIELD_NONE, /* the row's `read` stores the value */
    MC_FIELD_BOOL,
    MC_FIELD_INT,  /* from `min` to `max`; a duration, such as 30s, if its name ends in _ms */
    MC_FIELD_SIZE, /* bytes, such as 2GiB, from `min` */
    MC_FIELD_TEXT, /* any, or one of `choices` */
    MC_FIELD_ENUM  /* the position of the text in `choices` */
} mc_field_type;

/* A row's type and place. They do not compile for a field of another C type. */
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types
#define MC_FIELD(field_type, c_type, owner, field)                                                 \
    .type = field_type, .offset = _Generic(((owner *)0)->field, c_type : offsetof(owner, field))
// NOLINTEND(bugprone-macro-parentheses)
#define MC_BOOL_FIELD(owner, field) MC_FIELD(MC_FIELD_BOOL, bool, owner, field)
#define MC_INT_FIELD(owner, field) MC_FIELD(MC_FIELD_INT, int64_t, owner, field)
#define MC_SIZE_FIELD(owner, field) MC_FIELD(MC_FIELD_SIZE, int64_t, owner, field)
#define MC_TEXT_FIELD(owner, field) MC_FIELD(MC_FIELD_TEXT, const char *, owner, field)
#define MC_ENUM_FIELD(owner, field) MC_FIELD(MC_FIELD_ENUM, unsigned, owner, field)

/* `section` is the struct that the table fills. */
typedef mc_status mc_config_reader(mc_loader *in, const mc_yaml *node, void *section);

typedef struct {
    const char *name;

    bool required;       /* if absent, it is read with a NULL node, which must fail */
    bool is_folder_path; /* YAML reads a bare ~ as no value; such a key gets it, to refuse it */
    bool is_live;        /* a reload has code to apply it in place; see diff.h */

    mc_field_type type;
    size_t offset;
    int64_t min, max;
    const char *const *choices; /* ends with NULL */
    mc_config_reader *read;     /* runs after any field has been filled, so it may just check it */

    /* What an absent key does. With neither of these, its field stays zero. */
    const char *default_text;    /* is read as if the file held it */
    mc_config_reader *if_absent; /* is called with a NULL node, and computes the default */

    const char *after; /* the key is read right after this one; otherwise in the table's order */
    const char *needs; /* the key is a fault without this one */

    /* For a reload, if the key's text cannot tell: whether two sections agree in it. */
    bool (*same)(const void *a, const void *b);

    /* For the page, in Markdown. */
    const char *takes;        /* what `read` accepts, if there is no field */
    const char *default_note; /* shown in place of `default_text` */
    const char *help;
} mc_config_key;

/* The value of a map's key, or NULL if it is absent or has no value. `map` may be NULL. */
const mc_yaml *mc_config_find(const mc_yaml *map, const char *name);

/* The row with this name, or NULL. `keys` may be NULL. */
const mc_config_key *mc_config_key_named(const mc_config_key *keys, const char *name);

/* Fails unless `map` is NULL, or a map whose keys are all in the tables. `noun` is what the fault
 * calls the map. A table may be NULL. */
mc_status mc_config_refuse_unknown(mc_loader *in, const mc_yaml *map, const char *noun,
                                   const mc_config_key *const *tables, size_t table_count);

/* Fails with "KEY needs WHAT" if the node is present and does not apply. */
mc_status mc_config_refuse_unless(mc_loader *in, const mc_yaml *node, bool applies,
                                  const char *what);

/* Fails if the map has the key without the one that it `needs`. */
mc_status mc_config_check_needs(mc_loader *in, const mc_yaml *map, const mc_config_key *key);

/* Reads each of the table's keys from `map`, which may be NULL, and ignores any other. */
mc_status mc_config_read_keys(mc_loader *in, const mc_yaml *map, const mc_config_key *keys,
                              void *section);

/* For a section of one table: refuses unknown keys, then reads the rest. */
mc_status mc_config_read_section(mc_loader *in, const mc_yaml *map, const char *noun,
                                 const mc_config_key *keys, void *section);

#endif
