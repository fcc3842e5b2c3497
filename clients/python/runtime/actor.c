/* Python's actors, as rows like the built-in ones. */
#include "clients/python/runtime/runtime.h"

#include "actors/builtin/builtin.h"

typedef mc_py_bound arguments;

static const mc_param x_param = {.name = "x", .type = MC_ARG_TENSOR, .required = true};
static const mc_param out_param = {.name = "out", .type = MC_ARG_NAME};

static bool is_set(mc_value traits, const char *name) {
    return mc_value_equal(mc_map_get(traits, name), mc_bool(true));
}

static void fill_row(mc_value traits, mc_py_op *row) {
    mc_op *op = &row->op;
    *op = (mc_op){.name = mc_map_get(traits, "name").bytes,
                  .help = mc_map_get(traits, "help").bytes,
                  .described_args = mc_map_get(traits, "args"),
                  .args_size = sizeof(arguments),
                  .open = true,
                  .stateful = is_set(traits, "stateful"),
                  .collective = is_set(traits, "collective"),
                  .emits = is_set(traits, "emits"),
                  .batch_max = mc_map_get(traits, "batch").integer,
                  .batch_wait_ms = mc_map_get(traits, "wait_ms").integer,
                  .why_no_row_rule = "it may mix the rows of different requests; if it does not, "
                                     "declare it with rowwise=True"};
    row->takes_x = mc_map_has_key(op->described_args, "x");
    if (is_set(traits, "rowwise")) {
        op->row_rule = mc_rows_stay_apart;
        op->params[0] = (mc_slot)MC_SLOT(x, x_param);
    }
    if (!is_set(traits, "takes_out"))
        op->params[mc_op_param_count(op)] = (mc_slot)MC_SLOT(out, out_param);
}

/* From a pair of the op's traits and the function that serves it. */
static bool read_op(PyObject *pair, mc_arena *arena, mc_py_op *row) {
    PyObject *dict;
    mc_value traits;
    if (!PyArg_ParseTuple(pair, "O!O", &PyDict_Type, &dict, &row->serve) ||
        !mc_py_to_plain_value(arena, dict, &traits))
        return false;
    fill_row(traits, row);
    return true;
}

static const mc_actor *read_actor(mc_py_worker *worker, PyObject *tuple, mc_arena *arena) {
    const char *name;
    PyObject *library, *pairs;
    int takes_device, needs_device;
    if (!PyArg_ParseTuple(tuple, "s(Opp)O!", &name, &library, &takes_device, &needs_device,
                          &PyList_Type, &pairs))
        return NULL;
    size_t count = (size_t)PyList_Size(pairs);
    mc_actor *actor = mc_arena_alloc(arena, 1, sizeof *actor);
    mc_py_op *rows = mc_arena_alloc(arena, count + 1, sizeof *rows);
    const mc_op **ops = mc_arena_alloc(arena, count + 1, sizeof(const mc_op *));
    if (!actor || !rows || !ops) {
        PyErr_NoMemory();
        return NULL;
    }
    for (size_t i = 0; i < count; i++) {
        rows[i].worker = worker;
        rows[i].library = (mc_py_library){
            .object = library, .takes_device = takes_device, .needs_device = needs_device};
        if (!read_op(PyList_GetItem(pairs, (Py_ssize_t)i), arena, &rows[i]))
            return NULL;
        ops[i] = &rows[i].op;
    }
    *actor = (mc_actor){
        .name = name, .ops = ops, .handle = mc_py_handle, .handle_batch = mc_py_handle_batch};
    return actor;
}

bool mc_py_actors_read(mc_py_worker *worker, PyObject *list, mc_arena *arena, mc_actor_set *out) {
    mc_actor_set builtin = mc_builtin_actors_with(NULL);
    size_t count = (size_t)PyList_Size(list), room = count + 1;
    for (size_t i = 0; mc_actor_at(&builtin, i); i++)
        room++;
    const mc_actor **all = mc_arena_alloc(arena, room, sizeof(const mc_actor *));
    if (!all) {
        PyErr_NoMemory();
        return false;
    }
    *out = (mc_actor_set){.builtin = all};
    for (size_t i = 0; i < count; i++) {
        all[i] = read_actor(worker, PyList_GetItem(list, (Py_ssize_t)i), arena);
        if (!all[i])
            return false;
    }
    for (size_t i = 0; mc_actor_at(&builtin, i); i++)
        if (!mc_actor_find(out, mc_actor_at(&builtin, i)->name))
            all[count++] = mc_actor_at(&builtin, i);
    return true;
}
