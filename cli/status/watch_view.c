/* One view of the watch. A mesh's last dimension runs across its grid, and the others down. */
#include "cli/status/watch.h"

#include "cli/output/figures.h"
#include "cli/output/show.h"
#include "clients/c/connection.h"
#include "codec/mesh/select.h"

#include <stdarg.h>

enum { SHOWN_FAULTS = 3, PANEL_GAP = 2 };

/* Sizes of a cell, the roomiest first. A width includes the gap before it. */
typedef enum { WIDE, STACKED, ONE_FIGURE, ONE_MARK } cell_style;
static const struct { int width, height; } cell_sizes[] = {{24, 1}, {9, 3}, {4, 1}, {1, 1}};

/* The first of these that fits is drawn; or else the last, cut short. */
typedef enum { IN_WHOLE_ROWS, IN_ROWS, IN_PANELS, IN_RANK_ORDER } cell_order;
static const struct {
    cell_style style;
    cell_order order;
} layouts[] = {{WIDE, IN_WHOLE_ROWS}, {STACKED, IN_WHOLE_ROWS}, {WIDE, IN_ROWS},
               {WIDE, IN_PANELS},     {STACKED, IN_ROWS},       {STACKED, IN_PANELS},
               {ONE_FIGURE, IN_ROWS}, {ONE_FIGURE, IN_PANELS},  {ONE_FIGURE, IN_RANK_ORDER},
               {ONE_MARK, IN_ROWS},   {ONE_MARK, IN_PANELS},    {ONE_MARK, IN_RANK_ORDER}};

/* It counts lines past the view's last, and writes none of them. */
typedef struct {
    const mc_watch_view *view;
    mc_arena *arena;
    FILE *to; /* NULL only counts */
    cell_style style;
    cell_order order;
    bool has_wrapped;
    double elapsed_s;       /* since the earlier status; 0 if there is none */
    int line, column, owed; /* the last are spaces, written only if something follows them */
} canvas;

static bool is_visible(const canvas *pen) {
    return pen->to && pen->line < pen->view->lines;
}

__attribute__((format(printf, 2, 3))) static void put(canvas *pen, const char *format, ...) {
    char text[1024];
    va_list args;
    if (!is_visible(pen))
        return;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    for (const char *c = text; *c; c++) {
        pen->column += (*c & 0xC0) != 0x80;
        if (*c == ' ') {
            pen->owed++;
        } else if (pen->column <= pen->view->columns) {
            fprintf(pen->to, "%*s%c", pen->owed, "", *c);
            pen->owed = 0;
        }
    }
}

static void move_to(canvas *pen, int column) {
    put(pen, "%*s", column > pen->column ? column - pen->column : 0, "");
}

static void end_line(canvas *pen) {
    if (is_visible(pen))
        fputc('\n', pen->to);
    pen->line++;
    pen->column = 0;
    pen->owed = 0;
}

/* `code` is a terminal's graphic rendition; "" is the plain one. */
static void set_colour(const canvas *pen, const char *code) {
    if (is_visible(pen) && pen->view->terminal)
        fprintf(pen->to, "\033[%sm", code);
}

/* ---- Figures. A negative one is unknown. ---- */

static double rate(const canvas *pen, mc_value now, mc_value before, const char *key) {
    double from = mc_show_number(before, key);
    return pen->elapsed_s > 0 && from >= 0 ? (mc_show_number(now, key) - from) / pen->elapsed_s
                                           : -1;
}

typedef struct {
    const char *state, *brief, *colour;
    bool up;
    double figures[MC_FIGURES];
} cell;

static cell read_cell(const canvas *pen, mc_value mesh, mc_value earlier, int32_t rank) {
    mc_value worker = mc_reply_item(mesh, "workers", rank), state = mc_map_get(worker, "state");
    mc_value device = mc_map_get(worker, "device");
    bool on_gpu = device.kind == MC_STR && strncmp(device.bytes, "cuda", 4) == 0;
    double queue = mc_show_number(worker, "queued") + mc_show_number(worker, "running");
    double tensors = on_gpu ? mc_show_number(worker, "tensor_bytes") : -1;
    cell out = {.state = "idle", .colour = "", .up = true};
    if (mc_value_is(state, "starting"))
        out = (cell){.state = "init", .brief = "ini", .colour = "33"};
    else if (!mc_value_is(state, "up"))
        out = (cell){.state = "DOWN", .brief = "XXX", .colour = "1;31"};
    else if (queue > 0)
        out = (cell){.state = "busy", .colour = "1;32", .up = true};
    out.figures[MC_SHOW_QUEUE] = queue;
    out.figures[MC_SHOW_RATE] =
        rate(pen, worker, mc_reply_item(earlier, "workers", rank), "completed");
    out.figures[MC_SHOW_MEMORY] = tensors >= 0 ? tensors : mc_show_number(worker, "memory_bytes");
    return out;
}

static mc_amount figure(const cell *worker, mc_figure which, int width) {
    return mc_show_amount(worker->figures[which], which == MC_SHOW_MEMORY ? 1024 : 1000, width);
}

static char mark(const cell *worker) {
    double queue = worker->figures[MC_SHOW_QUEUE];
    return !worker->up ? *worker->brief
           : queue > 9 ? '+'
                       : ".123456789"[queue > 0 ? (int)queue : 0];
}

static void put_cell(canvas *pen, const cell *worker, int line) {
    mc_amount queue = figure(worker, MC_SHOW_QUEUE, 3), calls = figure(worker, MC_SHOW_RATE, 4),
              memory = figure(worker, MC_SHOW_MEMORY, 4);
    set_colour(pen, worker->colour);
    if (pen->style == WIDE)
        put(pen, "   %s %3s %5s/s %4s", worker->state, queue.text, calls.text, memory.text);
    else if (pen->style == ONE_MARK)
        put(pen, "%c", mark(worker));
    else if (pen->style == ONE_FIGURE)
        put(pen, " %3s", worker->up ? figure(worker, pen->view->figure, 3).text : worker->brief);
    else if (line == 0)
        put(pen, " %s %3s", worker->state, queue.text);
    else
        put(pen, line == 1 ? " %6s/s" : " %8s", line == 1 ? calls.text : memory.text);
    set_colour(pen, "");
}

/* ---- Grids ---- */

/* A row that is too long goes on in further strips. Short rows stand side by side in panels, each
 * `depth` rows deep, if the view is too low for one. */
typedef struct {
    mc_slice shape;
    int32_t rows, across;
    bool wraps;
    int label_width, strip_cells, strips, panel_width, panels, depth;
    cell *cells;
} grid;

typedef struct {
    char text[MC_MESH_DIMS * 5];
} coordinates;

/* Those of a rank, joined by commas, without the last if a heading gives that. */
static coordinates label(const grid *mesh, int32_t rank) {
    coordinates out = {""};
    int32_t coords[MC_MESH_DIMS];
    mc_slice_coords(&mesh->shape, rank, coords);
    for (int32_t d = 0, at = 0; d < mesh->shape.ndim - !mesh->wraps; d++)
        at += snprintf(out.text + at, sizeof out.text - at, "%s%d", d ? "," : "", coords[d]);
    return out;
}

static int at_least_1(int count) {
    return count > 1 ? count : 1;
}

static void lay_out(grid *mesh, const canvas *pen) {
    int32_t count = mc_slice_count(&mesh->shape);
    int width = cell_sizes[pen->style].width, room = pen->view->columns;
    bool flat = !mesh->shape.ndim || pen->order == IN_RANK_ORDER;
    mesh->across = flat ? count : mesh->shape.sizes[mesh->shape.ndim - 1];
    mesh->rows = count / mesh->across;
    mesh->wraps = false;
    mesh->strip_cells = mesh->across;
    mesh->label_width = (int)strlen(label(mesh, count - 1).text) + (pen->style == ONE_MARK);
    if (flat || mesh->label_width + mesh->across * width > room) {
        mesh->wraps = true;
        mesh->label_width = (int)strlen(label(mesh, count - 1).text) + 1;
        int fit = at_least_1((room - mesh->label_width) / width);
        for (mesh->strip_cells = 1; mesh->strip_cells * 2 <= fit;)
            mesh->strip_cells *= 2;
    }
    mesh->strips = (mesh->across + mesh->strip_cells - 1) / mesh->strip_cells;
    mesh->panel_width = mesh->label_width + mesh->strip_cells * width + PANEL_GAP;
    int panels = pen->order == IN_PANELS ? at_least_1((room + PANEL_GAP) / mesh->panel_width) : 1;
    mesh->depth = (mesh->rows + panels - 1) / panels;
    mesh->panels = (mesh->rows + mesh->depth - 1) / mesh->depth;
}

static void put_heading(canvas *pen, const grid *mesh) {
    if (mesh->wraps || pen->style == ONE_MARK)
        return;
    set_colour(pen, "2");
    for (int panel = 0; panel < mesh->panels; panel++) {
        move_to(pen, panel * mesh->panel_width + mesh->label_width);
        for (int32_t i = 0; i < mesh->across; i++)
            put(pen, "%*d", cell_sizes[pen->style].width, i);
    }
    set_colour(pen, "");
    end_line(pen);
}

static void put_strip(canvas *pen, const grid *mesh, int32_t row, int32_t first, int line) {
    set_colour(pen, "2");
    put(pen, "%-*s", mesh->label_width, line ? "" : label(mesh, row * mesh->across + first).text);
    set_colour(pen, "");
    for (int32_t i = first; i < first + mesh->strip_cells && i < mesh->across; i++)
        put_cell(pen, &mesh->cells[row * mesh->across + i], line);
}

static void put_grid(canvas *pen, const grid *mesh) {
    int height = cell_sizes[pen->style].height;
    put_heading(pen, mesh);
    for (int line = 0; line < mesh->depth * mesh->strips * height; line++, end_line(pen)) {
        int strip = line / height;
        for (int32_t row = strip / mesh->strips; is_visible(pen) && row < mesh->rows;
             row += mesh->depth) {
            move_to(pen, row / mesh->depth * mesh->panel_width);
            put_strip(pen, mesh, row, strip % mesh->strips * mesh->strip_cells, line % height);
        }
    }
}

/* ---- The view ---- */

static void put_mesh_title(canvas *pen, mc_pair status, mc_value earlier, const grid *mesh) {
    int32_t count = mc_slice_count(&mesh->shape), up = 0;
    cell sum = {.figures = {0, pen->elapsed_s > 0 ? 0 : -1, 0}};
    for (const cell *worker = mesh->cells; worker < mesh->cells + count; worker++) {
        up += worker->up;
        for (int i = 0; i < MC_FIGURES; i++)
            sum.figures[i] += worker->figures[i] > 0 ? worker->figures[i] : 0;
    }
    set_colour(pen, "1");
    put(pen, "%s %s", mc_show_text(pen->arena, status.key),
        mc_show_text(pen->arena, mc_str(mc_slice_text(&mesh->shape).text)));
    set_colour(pen, "");
    put(pen, ": %d/%d up, queue %s, %s/s, %s", up, count, figure(&sum, MC_SHOW_QUEUE, 4).text,
        figure(&sum, MC_SHOW_RATE, 4).text, figure(&sum, MC_SHOW_MEMORY, 4).text);
    mc_amount tail = mc_show_quantile(mc_map_get(mc_map_get(status.value, "latency"), "request"),
                                      mc_map_get(mc_map_get(earlier, "latency"), "request"), 0.99);
    if (earlier.kind && *tail.text)
        put(pen, ", p99 %s", tail.text);
    double waiting = mc_show_number(status.value, "waiting");
    double shed = rate(pen, status.value, earlier, "shed");
    if (waiting > 0)
        put(pen, ", %s waiting", mc_show_amount(waiting, 1000, 4).text);
    if (shed > 0)
        put(pen, ", shed %s/s", mc_show_amount(shed, 1000, 4).text);
    end_line(pen);
}

static void put_faults(canvas *pen, mc_value status, const grid *mesh) {
    for (int32_t rank = 0, shown = 0; rank < mesh->rows * mesh->across; rank++) {
        bool up = mesh->cells[rank].up;
        mc_value why =
            mc_map_get(mc_reply_item(status, "workers", rank), up ? "held_back" : "fault");
        if (!why.kind || shown == SHOWN_FAULTS)
            continue;
        shown++;
        put(pen, "rank %d %s%s", rank, up ? "is held back from " : "",
            mc_show_text(pen->arena, why));
        end_line(pen);
    }
}

/* One broker lists its meshes and pipelines in one order. */
static mc_value earlier_item(const canvas *pen, const char *key, uint32_t index) {
    mc_value all = mc_map_get(pen->view->earlier, key);
    return all.kind == MC_MAP && index < all.size ? all.pairs[index].value : mc_nil();
}

static void put_pipelines(canvas *pen) {
    static const char *const keys[] = {"pending", "errors", "dropped", "filtered"};
    mc_value all = mc_map_get(pen->view->status, "pipelines");
    for (uint32_t i = 0; all.kind == MC_MAP && i < all.size; i++, end_line(pen)) {
        mc_value now = all.pairs[i].value, before = earlier_item(pen, "pipelines", i);
        put(pen, "pipeline %s: %s, in %s/s, out %s/s", mc_show_text(pen->arena, all.pairs[i].key),
            mc_show_text(pen->arena, mc_map_get(now, "state")),
            mc_show_amount(rate(pen, now, before, "in"), 1000, 4).text,
            mc_show_amount(rate(pen, now, before, "out"), 1000, 4).text);
        for (size_t k = 0; k < MC_COUNT(keys); k++)
            put(pen, ", %s %.0f", keys[k], mc_show_number(now, keys[k]));
        mc_value sockets = mc_map_get(now, "sockets");
        for (uint32_t at = 0; sockets.kind == MC_LIST && at < sockets.size; at++) {
            mc_value problem = mc_map_get(sockets.items[at], "problem");
            if (problem.kind)
                put(pen, "; %s: %s",
                    mc_show_text(pen->arena, mc_map_get(sockets.items[at], "role")),
                    mc_show_text(pen->arena, problem));
        }
    }
}

static void put_title(canvas *pen) {
    static const char *const figures[] = {"queue", "calls/s", "memory"};
    const mc_watch_view *view = pen->view;
    mc_value counters = mc_map_get(view->status, "counters");
    put(pen, "%s: %s, %.0f pending (%s), %.0f failed, %.0f refused",
        mc_show_text(pen->arena, mc_str(view->endpoint)),
        mc_value_equal(mc_map_get(view->status, "draining"), mc_bool(true)) ? "DRAINING"
                                                                            : "serving",
        mc_show_number(mc_map_get(view->status, "queues"), "requests"),
        mc_show_amount(mc_show_number(mc_map_get(view->status, "queues"), "bytes"), 1024, 4).text,
        mc_show_number(counters, "errors"), mc_show_number(counters, "refused"));
    end_line(pen);
    set_colour(pen, "2");
    if (pen->style == ONE_MARK)
        put(pen, "cells: queue (. idle, + above 9), i init, X down");
    else if (pen->style == ONE_FIGURE)
        put(pen, "cells: %s, ini init, XXX down; space changes the figure", figures[view->figure]);
    else
        put(pen, "cells: state, queue, calls/s, memory");
    put(pen, "%s", view->terminal ? "; q quits" : "");
    set_colour(pen, "");
    end_line(pen);
}

static void put_view(canvas *pen, mc_value meshes, grid *grids) {
    put_title(pen);
    for (uint32_t i = 0; i < meshes.size; i++) {
        lay_out(&grids[i], pen);
        pen->has_wrapped |= grids[i].wraps;
        end_line(pen);
        put_mesh_title(pen, meshes.pairs[i], earlier_item(pen, "meshes", i), &grids[i]);
        put_grid(pen, &grids[i]);
        put_faults(pen, meshes.pairs[i].value, &grids[i]);
    }
    put_pipelines(pen);
}

static mc_status read_grid(const canvas *pen, mc_value mesh, mc_value earlier, grid *out,
                           mc_error *err) {
    MC_TRY(mc_reply_shape(mesh, &out->shape, err));
    int32_t count = mc_slice_count(&out->shape);
    out->cells = mc_arena_alloc(pen->arena, count, sizeof *out->cells);
    if (!out->cells)
        return mc_fail_memory(err);
    for (int32_t rank = 0; rank < count; rank++)
        out->cells[rank] = read_cell(pen, mesh, earlier, rank);
    return MC_OK;
}

mc_status mc_watch_draw(const mc_watch_view *view, mc_arena *arena, FILE *to, mc_error *err) {
    mc_value meshes = mc_map_get(view->status, "meshes");
    MC_TRY(mc_as_kind(meshes, "meshes", MC_MAP, err));
    canvas pen = {.view = view, .arena = arena};
    if (view->earlier.kind)
        pen.elapsed_s = (mc_show_number(view->status, "uptime_ms") -
                         mc_show_number(view->earlier, "uptime_ms")) /
                        1000;
    grid *grids = mc_arena_alloc(arena, meshes.size + 1, sizeof *grids);
    if (!grids)
        return mc_fail_memory(err);
    for (uint32_t i = 0; i < meshes.size; i++)
        MC_TRY(read_grid(&pen, meshes.pairs[i].value, earlier_item(&pen, "meshes", i), &grids[i],
                         err));

    for (size_t i = 0; i < MC_COUNT(layouts); i++) {
        pen.style = layouts[i].style;
        pen.order = layouts[i].order;
        canvas trial = pen;
        put_view(&trial, meshes, grids);
        if (trial.line <= view->lines && !(trial.has_wrapped && pen.order == IN_WHOLE_ROWS))
            break;
    }
    pen.to = to;
    put_view(&pen, meshes, grids);
    return mc_arena_check(arena, err);
}
