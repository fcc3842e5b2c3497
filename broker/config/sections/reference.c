/* Prints docs/config-keys.md from the tables that the loader reads. */
#include "broker/config/sections/sections.h"
#include "broker/pipeline/formats/format.h"
#include "codec/value/typed.h"

#include <inttypes.h>

static const struct {
    const char *title;
    const mc_config_key *keys;
} sections[] = {
    {"The top level", mc_root_keys},
    {"`security`", mc_security_keys},
    {"`limits`", mc_limits_keys},
    {"A mesh", mc_mesh_keys},
    {"A program", mc_program_keys},
    {"A program's `batch`", mc_batch_keys},
    {"A step of `init` or of a program", mc_step_keys},
    {"A pipeline", mc_pipeline_keys},
    {"A pipeline's step", mc_pipeline_step_keys},
    {"A pipeline's socket", mc_socket_keys},
    {"An input", mc_input_keys},
    {"An output", mc_output_keys},
    {"An output that is a file", mc_file_keys},
};

static void print_type(const mc_config_key *key, FILE *to) {
    for (const char *const *choice = key->choices; choice && *choice; choice++)
        fprintf(to, "%s`%s`", choice == key->choices ? "" : ", ", *choice);
    switch (key->type) {
    case MC_FIELD_NONE:
        assert(key->takes);
        fputs(key->takes, to);
        break;
    case MC_FIELD_BOOL:
        fputs("`true`, `false`", to);
        break;
    case MC_FIELD_INT:
        fprintf(to, "%" PRId64 " to %" PRId64, key->min, key->max);
        if (mc_names_a_duration(key->name))
            fputs(" ms, as a duration", to);
        break;
    case MC_FIELD_SIZE:
        fputs("a size", to);
        break;
    case MC_FIELD_TEXT:
    case MC_FIELD_ENUM:
        fputs(key->choices ? "" : "text", to);
        break;
    }
}

static void print_default(const mc_config_key *key, FILE *to) {
    if (key->default_note)
        fputs(key->default_note, to);
    else if (key->default_text)
        fprintf(to, "`%s`", key->default_text);
    else
        fputs(key->required ? "required" : "none", to);
}

static void print_keys(const mc_config_key *keys, FILE *to) {
    fputs("\n| Key | Takes | Default | Meaning |\n|---|---|---|---|\n", to);
    for (const mc_config_key *key = keys; key->name; key++) {
        assert(key->help);
        fprintf(to, "| `%s` | ", key->name);
        print_type(key, to);
        fputs(" | ", to);
        print_default(key, to);
        fprintf(to, " | %s", key->help);
        if (key->needs)
            fprintf(to, ". Needs `%s`", key->needs);
        fputs(" |\n", to);
    }
}

static void print_options(const char *socket, const mc_stream_format *format,
                          const mc_config_key *keys, FILE *to) {
    if (!keys)
        return;
    fprintf(to, "\n### An %s of format `%s`\n", socket, format->name);
    print_keys(keys, to);
}

static void print_formats(FILE *to) {
    fputs("\n## Formats\n\n| Format | A message, after any topic frame |\n|---|---|\n", to);
    for (size_t i = 0; i < mc_stream_format_count; i++)
        fprintf(to, "| `%s` | %s |\n", mc_stream_formats[i]->name, mc_stream_formats[i]->help);
    for (size_t i = 0; i < mc_stream_format_count; i++) {
        print_options("input", mc_stream_formats[i], mc_stream_formats[i]->input_keys, to);
        print_options("output", mc_stream_formats[i], mc_stream_formats[i]->output_keys, to);
    }
}

void mc_config_print_keys(FILE *to) {
    fputs("# Config keys\n\n"
          "This page is the output of `meshcast check --keys`. [Config](config.md) explains sizes, "
          "durations,\npaths and endpoints, and [Pipelines](pipelines.md) how a pipeline runs.\n",
          to);
    for (size_t i = 0; i < MC_COUNT(sections); i++) {
        fprintf(to, "\n## %s\n", sections[i].title);
        print_keys(sections[i].keys, to);
    }
    print_formats(to);
}
