#include "cli/call/call.h"

#include "cli/output/show.h"
#include "cli/output/table.h"
#include "codec/protocol/worker_link.h"

enum { MOST_KEYS = MC_TABLE_COLUMNS - MC_MESH_DIMS - 3 }; /* beside rank, result and error */

static mc_value error_text(mc_arena *arena, mc_value error) {
    char text[1024];
    snprintf(text, sizeof text, "%s: %s", mc_show_text(arena, mc_map_get(error, "code")),
             mc_show_text(arena, mc_map_get(error, "message")));
    return mc_str_copy(arena, text);
}

/* A map's keys become columns from `first` on, if the table has room for them. */
static void set_result(mc_table *table, int first, uint32_t row, mc_value rank, mc_value result) {
    if (result.kind != MC_MAP || result.size == 0 ||
        table->columns - first + result.size > MOST_KEYS) {
        mc_table_set(table, mc_table_column(table, first, "result"), row, result);
        return;
    }
    for (const mc_pair *pair = result.pairs; pair < result.pairs + result.size; pair++) {
        if (mc_value_is(pair->key, "rank") && mc_value_equal(pair->value, rank))
            continue;
        const char *header = mc_show_text(table->arena, pair->key);
        mc_table_set(table, mc_table_column(table, first, header), row, pair->value);
    }
}

static mc_status print_table(mc_arena *arena, mc_value reply, mc_error *err) {
    mc_slice shape;
    MC_TRY(mc_reply_shape(reply, &shape, err));
    mc_table table = mc_table_of_workers(arena, &shape);
    int ranks = mc_table_add(&table, "rank"), errors = -1;
    for (uint32_t row = 0; row < table.rows; row++) {
        mc_value rank = mc_reply_item(reply, "ranks", row);
        mc_table_set(&table, ranks, row, rank);
        if (mc_reply_item(reply, "errors", row).kind == MC_NIL)
            set_result(&table, ranks + 1, row, rank, mc_reply_item(reply, "results", row));
    }
    for (uint32_t row = 0; row < table.rows; row++) {
        mc_value error = mc_reply_item(reply, "errors", row);
        if (error.kind == MC_NIL)
            continue;
        errors = errors < 0 ? mc_table_add(&table, "error") : errors;
        mc_table_set(&table, errors, row, error_text(arena, error));
    }
    mc_table_print(&table);
    return mc_arena_check(arena, err);
}

/* Coordinates come only with the final reply, so these rows have the cast rank instead. */
static void print_streamed(mc_arena *arena, mc_value reply) {
    mc_value error = mc_map_get(reply, "error");
    printf("rank %s (cast rank %s)%s: %s\n", mc_show_text(arena, mc_map_get(reply, "rank")),
           mc_show_text(arena, mc_map_get(reply, "cast_rank")),
           mc_reply_is_partial(reply) ? " partial" : "",
           mc_show_text(arena, error.kind == MC_NIL ? mc_map_get(reply, "result")
                                                    : error_text(arena, error)));
}

static void print_single(mc_arena *arena, mc_value result) {
    if (result.kind != MC_MAP || result.size == 0)
        puts(mc_show_text(arena, result));
    for (uint32_t i = 0; result.kind == MC_MAP && i < result.size; i++)
        printf("%s: %s\n", mc_show_text(arena, result.pairs[i].key),
               mc_show_text(arena, result.pairs[i].value));
}

static mc_value milliseconds(mc_arena *arena, mc_value us) {
    char text[32];
    if (us.kind != MC_INT)
        return mc_nil();
    snprintf(text, sizeof text, "%.3f ms", (double)us.integer / 1000);
    return mc_str_copy(arena, text);
}

static void set_steps(mc_table *table, int first, uint32_t row, mc_value steps_us) {
    for (uint32_t i = 0; steps_us.kind == MC_LIST && i < steps_us.size; i++) {
        char name[24];
        snprintf(name, sizeof name, "step %u", i + 1);
        mc_table_set(table, mc_table_column(table, first, name), row,
                     milliseconds(table->arena, steps_us.items[i]));
    }
}

static mc_status print_timings(mc_arena *arena, mc_value reply, mc_error *err) {
    mc_value timings = mc_map_get(reply, "timings");
    mc_slice shape;
    MC_TRY(mc_reply_shape(reply, &shape, err));
    mc_table table = mc_table_of_workers(arena, &shape);
    int ranks = mc_table_add(&table, "rank"), queue = mc_table_add(&table, "queue");
    int compute = mc_table_add(&table, "compute");
    for (uint32_t row = 0; row < table.rows; row++) {
        mc_table_set(&table, ranks, row, mc_reply_item(reply, "ranks", row));
        mc_table_set(&table, queue, row,
                     milliseconds(arena, mc_reply_item(timings, "queue_us", row)));
        mc_table_set(&table, compute, row,
                     milliseconds(arena, mc_reply_item(timings, "compute_us", row)));
        set_steps(&table, compute + 1, row, mc_reply_item(timings, "steps_us", row));
    }
    putchar('\n');
    mc_table_print(&table);
    printf("total %s", mc_show_text(arena, milliseconds(arena, mc_map_get(timings, "total_us"))));
    mc_value batch = mc_map_get(timings, "batch");
    if (batch.kind == MC_INT && batch.integer > 1)
        printf(", in a batch of %lld", (long long)batch.integer);
    putchar('\n');
    return MC_OK;
}

/* Only the first cause's, as the ranks' tracebacks are mostly alike. */
static void print_detail(mc_arena *arena, mc_value error) {
    const char *detail = mc_error_detail_copy(arena, mc_error_detail_of(error));
    if (!detail)
        return;
    fflush(stdout);
    fprintf(stderr, "%s%s", detail, detail[strlen(detail) - 1] == '\n' ? "" : "\n");
}

mc_status mc_call_print(mc_arena *arena, mc_value request, mc_value reply, mc_error *err) {
    mc_value mode = mc_map_get(request, "mode");
    bool ok = mc_map_get(reply, "ok").boolean;
    if (mc_reply_has_more(reply))
        print_streamed(arena, reply);
    else if (mc_map_get(reply, "results").kind == MC_LIST)
        MC_TRY(print_table(arena, reply, err));
    else if (ok && mc_value_is(mode, "cast"))
        printf("admitted to ranks %s\n", mc_show_text(arena, mc_map_get(reply, "ranks")));
    else if (ok && !mc_value_is(mode, "stream"))
        print_single(arena, mc_map_get(reply, "result"));
    if (mc_map_get(reply, "timings").kind == MC_MAP)
        MC_TRY(print_timings(arena, reply, err));
    if (!mc_reply_has_more(reply))
        print_detail(arena, mc_map_get(reply, "error"));
    return mc_arena_check(arena, err);
}
