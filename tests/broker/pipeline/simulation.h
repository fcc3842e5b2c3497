/* A pipeline's real logic, on the real core, between ports, workers and clients that the test
 * plays.
 *
 * Each message or run is a story, numbered in the order of intake, and its `meta` has that number
 * as `n`. Its `x` is an integer, which is negative while it is compressed. What each step does to
 * each story follows from their numbers, so `foretell` knows every outcome without the pipeline.
 *
 *   order    a step on one worker, each output, and `errors` see stories in rising order;
 *   values   whatever is delivered, returned or tapped is what the steps before should have made;
 *   fates    each story ends once, as foretold or for a cause that took place, and is counted so;
 *   replies  a run or tap gets one reply, by its deadline;
 *   state    a stateful step's results come from one life of its worker, until `resume`;
 *   intake   a paused pipeline reads nothing, and none holds much more than buffer_bytes;
 *   progress with well workers and consumers it finishes, woken only when it asks to be. */
#ifndef MC_TESTS_BROKER_PIPELINE_SIMULATION_H
#define MC_TESTS_BROKER_PIPELINE_SIMULATION_H

#include "broker/pipeline/pipeline.h"
#include "tests/broker/rig.h"

enum { WORKERS = 3, MOST_STEPS = 4, MOST_OUTPUTS = 3, MOST_STORIES = 4000 };

typedef enum { PLAIN, FOREIGN, INTO, UNPACK, DROP_NIL, FILTER, STATEFUL, STEP_KINDS } step_kind;

typedef struct {
    bool is_run, is_bare, is_malformed, is_compressed, is_corrupt;

    bool is_refused, is_cancelled, is_answered; /* of a run */
    int client;
    int64_t deadline_ms;

    mc_status failure; /* that `errors` or its client was given */
    unsigned offered;  /* a bit for each output that has settled it */
    bool is_dropped, broke_an_output;
} story;

typedef struct {
    mc_output_port port;
    int every; /* its `when` takes the multiples of this */
    bool waits, takes_bare, is_full;
    int last;
} output;

extern struct world {
    step_kind steps[MOST_STEPS];
    int step_count, output_count;
    bool stops_on_restart, has_mishaps;

    mc_input_port input;
    int unread; /* messages that have arrived */
    output outputs[MOST_OUTPUTS], errors;
    bool is_paused, is_draining;
    int crashes;

    story stories[MOST_STORIES];
    int count;
    int last_at[MOST_STEPS];    /* the last story that each stateful step saw, */
    int life_at[MOST_STEPS];    /* the life of its worker then, */
    int resumed_at[MOST_STEPS]; /* and `resumes` when that life began */
    int resumes;
} world;

extern struct tally {
    long out, filtered, dropped, failed, lost, bare, combined, decompressed, stops, runs, taps;
    long late, cancelled, overloaded, drains, removals;
} tally;

#define rule(name, condition, format, ...)                                                         \
    require(condition, "the rule of " #name " is broken: " format, __VA_ARGS__)

/* ---- model.c ---- */

typedef enum { GOES_ON, FAILS, ENDS } step_outcome;
step_outcome outcome_of(int n, int step);
int64_t first_x(int n);
int64_t result_of(int64_t x, int step);

typedef struct {
    step_outcome outcome;
    int64_t x;
    mc_value meta;
} prophecy;
prophecy foretell(int n, int steps_done);
bool is_meant_for(int n, const output *to);
void check_value(mc_value x, mc_value meta, int steps_done);

/* ---- peers.c ---- */

mc_ports open_ports(bool has_input);
void reset_workers(void);

/* Starts, or answers one call. False if it has nothing to do. */
bool step_worker(int rank);
void crash_worker(int rank);

#endif
