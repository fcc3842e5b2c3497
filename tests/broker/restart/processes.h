/* Stand-in processes for the rig, of which a rank can have several at one time.
 *
 * Each has the version of the code that it was launched with, and variables. A call's `args` say
 * what it does: `store` names a variable to set, `meets` is an exchange along the label b, and
 * `posts` makes it a collective op, which fails first on the ranks in the bit set `fails`. */
#ifndef MC_TESTS_BROKER_RESTART_PROCESSES_H
#define MC_TESTS_BROKER_RESTART_PROCESSES_H

#include "tests/broker/rig.h"

enum { MOST_PROCESSES = 3 * RIG_WORKERS, MOST_JOBS = 16, MOST_POSTS = 4000 };

typedef enum {
    CODE_SOUND,
    CODE_EXITS,      /* before its hello */
    CODE_FAILS_INIT, /* as the last rank only, so that others are replaced first */
    CODE_HANGS
} code_flaw;

typedef struct {
    mc_value call, abort;
    bool has_asked, waits;
} job;

/* Each holds the number of a request: the last that stored anything, and the last of each name. */
typedef struct {
    int64_t values[3];
} variables;

static inline void store(variables *into, mc_value args) {
    mc_value name = mc_map_get(args, "store");
    if (name.kind)
        into->values[0] = into->values[name.integer] = mc_map_get(args, "n").integer;
}

typedef struct {
    bool exists, said_hello, is_told_to_end, ignores_sigterm;
    int32_t number, rank, life, version;
    code_flaw flaw;
    int64_t round, pinged_at_ms;
    variables stored;
    int posts; /* to a library that pairs the nth of each rank */
    rig_queue inbox;
    int job_count;
    job jobs[MOST_JOBS];
} process;

extern struct host {
    process all[MOST_PROCESSES];
    int32_t lives, version; /* that a launch gets now */
    code_flaw flaw;
} host;

/* After rig_configure. */
void host_reset(void);

/* Does one thing. False if it has nothing to do. */
bool process_step(process *self);
void process_exit(process *self);

/* The simulation's checks, which the processes call. */
void check_launch(const process *self);
void check_stop(const process *self);
void check_run(const process *self, mc_value call);
void check_versions(mc_value versions);
void check_post(const process *self, mc_value call);

#endif
