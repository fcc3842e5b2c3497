/* A benchmark's command line, and its table. Any failure exits. */
#ifndef MC_TESTS_BENCH_REPORT_H
#define MC_TESTS_BENCH_REPORT_H

#include "cli/bench/measure.h"

enum { BENCH_MOST_ROUNDS = 999 };

extern struct bench_options {
    int rounds;
    double seconds;       /* of one side's turn in a round */
    const char *meshcast; /* the program */
    const char *torch;    /* a Python that has PyTorch, or NULL */
} bench;

_Noreturn void bench_fail(const char *what);

static inline void bench_require(bool condition, const char *what) {
    if (!condition)
        bench_fail(what);
}

/* BENCH_TRY(call(..., &err)) */
#define BENCH_TRY(call)                                                                            \
    do {                                                                                           \
        mc_error err;                                                                              \
        bench_require((call) == MC_OK, err.text);                                                  \
    } while (0)

/* Text that lasts as long as the process. */
char *bench_text(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Reads the command line, and prints the table's header. */
void bench_start(int argc, char **argv);

/* Whether the command line chose this row. If so, the next reports belong to it. */
bool bench_begin(const char *row);

/* With neither bound, a figure is only shown. */
typedef struct {
    double at_least, at_most;
} bench_target;

#define BENCH_SHOWN ((bench_target){0})

/* One line, from a value for each round: both medians, and the median and range of the rounds'
 * ratios of `ours` to `theirs`, which the target bounds. */
void bench_report(const char *measure, const double *ours, const char *peer, const double *theirs,
                  bench_target target);

/* The same for work that takes these times. The ratio is of speeds: `theirs` to `ours`. */
void bench_report_speed(const char *measure, const double *ours, const char *peer,
                        const double *theirs, bench_target target);

/* A figure that has no peer: that quantile of `count` values, which the target bounds. */
void bench_report_alone(const char *measure, double *values, int count, double quantile,
                        bench_target target);

/* The exit status: 2 if no row was chosen. */
int bench_finish(void);

#endif
