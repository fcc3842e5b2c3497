/* A fuzz target without libFuzzer. With no argument it runs the seeds, whole and damaged; with
 * `--write FOLDER` it saves them; with files it runs those. */
#include "tests/fuzz/fuzz.h"

enum { MOST_SEEDS = 1024, DAMAGED_RUNS = 1000 };

static mc_bytes seeds[MOST_SEEDS];
static int seed_count;

static void keep_seed(const void *data, size_t size) {
    require(seed_count < MOST_SEEDS && mc_bytes_copy(data, size, &seeds[seed_count++]), "no room");
}

static void run_copy(mc_bytes input, bool damage) {
    mc_bytes copy;
    if (damage && mc_sample_chance(dice, 20))
        input.size = (size_t)mc_sample_int(dice, 0, (int64_t)input.size);
    require(mc_bytes_copy(input.data, input.size, &copy), "out of memory");
    if (damage && copy.size)
        copy.data[mc_sample_int(dice, 0, (int64_t)copy.size - 1)] ^= 1U
                                                                     << mc_sample_int(dice, 0, 7);
    LLVMFuzzerTestOneInput(copy.data, copy.size);
    mc_bytes_unref(&copy);
}

static void the_seeds_pass(void **state) {
    (void)state;
    fuzz_seeds(keep_seed);
    for (int i = 0; i < seed_count; i++)
        run_copy(seeds[i], false);
    printf("%d seeds, %ld accepted\n", seed_count, fuzz_accepted);
    require(fuzz_accepted > seed_count / 2, "most seeds are refused");
    for (int i = 0; i < DAMAGED_RUNS; i++)
        run_copy(seeds[i % seed_count], true);
}

static void write_seeds(const char *folder) {
    fuzz_seeds(keep_seed);
    for (int i = 0; i < seed_count; i++) {
        char path[4096];
        snprintf(path, sizeof path, "%s/seed-%d", folder, i);
        FILE *file = fopen(path, "we");
        require(file && fwrite(seeds[i].data, 1, seeds[i].size, file) == seeds[i].size &&
                    fclose(file) == 0,
                "cannot write %s", path);
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {UNIT(the_seeds_pass)};
    if (argc == 1)
        return cmocka_run_group_tests(tests, NULL, NULL);
    unit_setup(NULL);
    if (argc == 3 && strcmp(argv[1], "--write") == 0)
        write_seeds(argv[2]);
    else
        for (int i = 1; i < argc; i++)
            run_copy(whole_file(argv[i]), false);
    return 0;
}
