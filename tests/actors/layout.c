/* slice, permute and view of a scaled float8 tensor give the right values, or are refused. */
#include "actors/builtin/builtin.h"
#include "tests/support/unit.h"

enum { ROUNDS = 8000 };

static mc_status run_op(const char *op, mc_tensor x, mc_value args, mc_tensor *out) {
    mc_runtime runtime = {.actors = mc_builtin_actors_with(NULL)};
    mc_call call = {
        .runtime = &runtime, .arena = arena, .actor = "tensor", .op = op, .slice = &(mc_slice){0}};
    call.args = mc_map_with(arena, args, "x", mc_tensor_value(arena, &x));
    assert_ok(mc_cpu_backend_new(MC_CPU_PORTABLE, &runtime.backend, &err));
    mc_status status = mc_call_run(&call, &err);
    runtime.backend->destroy(runtime.backend);
    if (status == MC_OK)
        *out = *call.result.tensor;
    return status;
}

/* False if it was refused. */
static bool keeps_values(const char *op, mc_tensor x, mc_value args) {
    mc_tensor got, want;
    assert_ok(run_op(op, dequantised(&x), args, &want));
    if (run_op(op, x, args, &got)) {
        require(err.code == MC_BAD_ARGUMENT && strstr(err.text, "from_float8"), "%s", err.text);
        return false;
    }
    require(got.scaling == x.scaling && same_tensors(dequantised(&got), want),
            "%s %s of %s in blocks of [%d, %d] is wrong", op, shown(args), mc_tensor_text(&x).text,
            (int)x.block[0], (int)x.block[1]);
    return true;
}

static mc_value random_index(const mc_tensor *x) {
    char text[200] = "";
    for (int32_t i = 0, used = 0; i < x->ndim; i++) {
        int size = (int)x->shape[i], start = (int)mc_sample_int(dice, 0, size - 1);
        int stop = (int)mc_sample_int(dice, start, size + 2), form = (int)mc_sample_int(dice, 0, 5);
        const char *comma = i ? "," : "";
        if (form < 2 || size == 0)
            used += sprintf(text + used, "%s:", comma);
        else if (form == 2)
            used += sprintf(text + used, "%s%d", comma, start);
        else
            used += sprintf(text + used, "%s%d:%d:%d", comma, start, stop,
                            (int)MC_SAMPLE_OF(dice, 1, 1, 1, 2, 3));
    }
    return json("{'index':'%s'}", text);
}

static mc_value random_axes(const mc_tensor *x) {
    int64_t axes[] = {0, 1, 2, 3};
    for (int32_t i = x->ndim - 1; i > 0; i--) {
        int64_t other = mc_sample_int(dice, 0, i), moved = axes[other];
        axes[other] = axes[i];
        axes[i] = moved;
    }
    return mc_map_with(arena, mc_nil(), "axes", mc_int_list(arena, axes, (size_t)x->ndim));
}

static mc_value random_shape(const mc_tensor *x) {
    int64_t shape[3], left = mc_tensor_count(x), ndim = mc_sample_int(dice, left != 1, 3);
    for (int64_t i = ndim - 1; i >= 0; i--) {
        for (shape[i] = i ? mc_sample_int(dice, 1, 24) : left; i && left % shape[i];)
            shape[i]--;
        left /= i ? shape[i] : 1;
    }
    if (ndim && mc_sample_chance(dice, 30))
        shape[0] = -1;
    return mc_map_with(arena, mc_nil(), "shape", mc_int_list(arena, shape, (size_t)ndim));
}

static void check_random(const char *op, mc_value (*random_args)(const mc_tensor *)) {
    int accepted = 0;
    for (int round = 0; round < ROUNDS; round++, renew_arena()) {
        mc_tensor x = small_tensor(0, true);
        bool kept = keeps_values(op, x, random_args(&x));
        assert_true(kept || x.block[0] || x.block[1]); /* one scale fits any layout */
        accepted += kept;
    }
    assert_in_range(accepted, ROUNDS / 3, ROUNDS - ROUNDS / 20);
}

static void random_layouts(void **state) {
    (void)state;
    check_random("slice", random_index);
    check_random("permute", random_axes);
    check_random("view", random_shape);
}

static void the_usual_layouts_are_accepted(void **state) {
    (void)state;
    static const struct {
        const char *op, *args;
        int32_t ndim;
        int64_t shape[3], block[2];
    } cases[] = {
        {"slice", "{'index':'1::2,3:9'}", 2, {5, 12}, {1, 0}},
        {"slice", "{'index':'128:,128:256'}", 2, {300, 260}, {128, 128}},
        {"slice", "{'index':'1,::2,32:'}", 3, {2, 5, 96}, {1, 32}},
        {"slice", "{'index':':,3'}", 2, {5, 12}, {0, 0}},
        {"permute", "{'axes':[1,0]}", 2, {5, 12}, {1, 0}},
        {"permute", "{'axes':[-1,0]}", 2, {130, 260}, {128, 128}},
        {"permute", "{'axes':[1,0,2]}", 3, {2, 5, 64}, {1, 32}},
        {"view", "{'shape':[-1,12]}", 3, {2, 5, 12}, {1, 0}},
        {"view", "{'shape':[5,3,32]}", 2, {5, 96}, {1, 32}},
    };
    for (size_t i = 0; i < MC_COUNT(cases); i++) {
        mc_value x = mc_sample_scaled(dice, cases[i].ndim, cases[i].shape, cases[i].block);
        require(keeps_values(cases[i].op, *x.tensor, json("%s", cases[i].args)), "%s: %s",
                cases[i].args, err.text);
    }
}

/* The tests above compare each op with itself, so this pins what the ops do. */
static void elements_go_where_numpy_puts_them(void **state) {
    (void)state;
    static const char *const cases[][4] = {
        {"slice", "{'index':'1, ::2, -1:'}", "uint8[2, 1]", "hl"},
        {"slice", "{'index':':,1'}", "uint8[2, 2]", "cdij"},
        {"permute", "{'axes':[2,0,1]}", "uint8[2, 2, 3]", "acegikbdfhjl"},
        {"view", "{'shape':[-1,4]}", "uint8[3, 4]", "abcdefghijkl"},
    };
    mc_tensor x = {MC_UINT8, 3, {2, 3, 2}, frame_of("abcdefghijkl", 12)}, got;
    for (size_t i = 0; i < MC_COUNT(cases); i++) {
        assert_ok(run_op(cases[i][0], x, json("%s", cases[i][1]), &got));
        assert_string_equal(mc_tensor_text(&got).text, cases[i][2]);
        assert_memory_equal(got.data.data, cases[i][3], strlen(cases[i][3]));
    }
    assert_fails(run_op("permute", x, json("{'axes':[0,0,1]}"), &got), MC_BAD_ARGUMENT, "once");
    assert_fails(run_op("view", x, json("{'shape':[-1,5]}"), &got), MC_BAD_ARGUMENT, "12 elements");
    assert_fails(run_op("slice", x, json("{'index':'0,0,0,0'}"), &got), MC_BAD_ARGUMENT,
                 "more items");
}

int main(void) {
    const struct CMUnitTest tests[] = {UNIT(random_layouts), UNIT(the_usual_layouts_are_accepted),
                                       UNIT(elements_go_where_numpy_puts_them)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
