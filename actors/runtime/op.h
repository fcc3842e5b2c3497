/* Actors and their ops. An op is a row that lists its parameters, each with the place in the op's
 * own struct of arguments that mc_op_bind reads it into. Validation, `describe`, docs/ops.md and
 * the self-test all read these rows. */
#ifndef MC_ACTORS_RUNTIME_OP_H
#define MC_ACTORS_RUNTIME_OP_H

#include "actors/runtime/call.h"
#include "actors/runtime/row_rule.h"
#include "codec/tensor/split_join.h"

/* An argument's type, and the C type that it is read into. */
typedef enum {
    MC_ARG_TENSOR,  /* mc_value: a tensor, or the name of one */
    MC_ARG_OPERAND, /* mc_value: that, or a number */
    MC_ARG_ANY,     /* mc_value */
    MC_ARG_LIST,    /* mc_value */
    MC_ARG_MAP,     /* mc_value */
    MC_ARG_INT,     /* int64_t */
    MC_ARG_NUMBER,  /* double */
    MC_ARG_FLAG,    /* bool */
    MC_ARG_TEXT,    /* const char * */
    MC_ARG_NAME,    /* const char *: of a resident tensor */
    MC_ARG_CHOICE,  /* int */
    MC_ARG_DTYPE,   /* mc_dtype */
    MC_ARG_BLOCK,   /* int64_t[2] */
    MC_ARG_INTS,    /* mc_ints */
    MC_ARG_SPLIT    /* mc_split; `multiple` is 0 if it was not given */
} mc_arg_type;

typedef struct {
    int32_t count;
    int64_t items[MC_TENSOR_DIMS];
} mc_ints;

typedef struct {
    const char *name;
    mc_arg_type type;
    const char *help;
    bool required;
    mc_value fallback;          /* if this is nil too, an absent argument stays zeroed */
    const char *const *choices; /* ends with NULL */
    int64_t least, most;        /* of an integer */
    bool takes_bytes;           /* of a tensor: or bytes. The op looks it up; it is not uploaded */
    bool never_empty;           /* of a text: "" means that it is absent */
    bool takes_ints;            /* of a tensor: a list of integers is an int64 vector */
    bool takes_rows;            /* in a batched program it may hold the batch's rows, as `x` may */
    bool holds_operands;        /* of a map: each value is a tensor, a name or a number */
} mc_param;

/* For the initialiser of an mc_param. */
#define MC_FALLBACK_TEXT(text)                                                                     \
    { .kind = MC_STR, .size = sizeof(text) - 1, .bytes = (text) }
#define MC_NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

/* A parameter of one op, and the field that it is read into. */
typedef struct {
    const mc_param *param;
    size_t offset, size;
} mc_slot;

/* For a row in a file that calls the op's struct `arguments`. */
#define MC_SLOT(field, parameter)                                                                  \
    {                                                                                              \
        .param = &(parameter), .offset = offsetof(arguments, field),                               \
        .size = sizeof(((arguments *)NULL)->field)                                                 \
    }

static inline void *mc_slot_in(const mc_slot *slot, void *args) {
    return (char *)args + slot->offset;
}

#define MC_OP_PARAMS 17

typedef struct mc_op {
    const char *name;
    const char *help;
    mc_slot params[MC_OP_PARAMS];     /* up to the first without a `param` */
    mc_value described_args;          /* if set, what `describe` shows in their place */
    size_t args_size;                 /* of its struct of arguments */
    bool stateful;                    /* refuses `?` */
    bool collective;                  /* all selected ranks run it, or none does */
    bool gives_float8;                /* its result is float8 with scales */
    bool open;                        /* takes arguments that `params` does not list */
    bool emits;                       /* may send partial results */
    int64_t batch_max, batch_wait_ms; /* of an op that asks for batches; otherwise 0 */
    mc_row_rule *row_rule;            /* without one it cannot be a step of a batched program */
    const char *why_no_row_rule;      /* for that refusal; may be NULL */
    bool finds_operands;              /* it reads names that no tensor parameter holds */
    /* Finds faults in a step's bound arguments before any step runs. `runtime` is NULL as a config
     * loads, and an argument that waits for a run's input is absent. May be NULL. */
    mc_status (*check)(mc_runtime *runtime, mc_arena *arena, const void *bound, mc_error *err);
} mc_op;

/* One request of a batch. */
typedef struct {
    mc_value args, meta;
    void *bound; /* the op's struct of arguments */
    mc_value result;
    mc_error error;           /* its code is MC_OK until this request fails */
    const char *error_detail; /* as a call's, and in that call's arena */
} mc_batch_member;

/* How the collective ops of an actor talk to the other ranks. */
typedef enum {
    MC_COLLECTIVES_ANY,          /* in any way, so they need the guard of collective_op.h */
    MC_COLLECTIVES_OWN_IF_ALONE, /* in any way if the mesh has `restart: together` */
    MC_COLLECTIVES_OWN           /* only through the broker's exchanges, and NCCL after those */
} mc_collectives;

typedef struct mc_actor {
    const char *name;
    mc_collectives collectives;
    /* Ends with NULL. Each may be the first member of a longer row, which `handle` knows. */
    const mc_op *const *ops;
    /* The one entry, for a cast to many workers and a message to one alike. Sets call->result. */
    mc_status (*handle)(mc_call *call, const mc_op *op, void *args, mc_error *err);
    /* Runs an op once for several requests, and sets the result or the error of each that has no
     * error yet. Its own failure is that of the whole batch. May be NULL. */
    mc_status (*handle_batch)(mc_call *call, const mc_op *op, mc_batch_member *members,
                              size_t count, mc_error *err);
    struct mc_actor *next; /* in a list of plugins */
} mc_actor;

static inline size_t mc_op_param_count(const mc_op *op) {
    size_t count = 0;
    while (count < MC_OP_PARAMS && op->params[count].param)
        count++;
    return count;
}

size_t mc_actor_op_count(const mc_actor *actor);

/* Counts the built-in actors, then the plugins. NULL past the last. */
const mc_actor *mc_actor_at(const mc_actor_set *actors, size_t index);

/* NULL if there is none. */
const mc_actor *mc_actor_find(const mc_actor_set *actors, const char *name);

mc_status mc_op_find(const mc_actor_set *actors, const char *actor, const char *op,
                     const mc_actor **actor_out, const mc_op **op_out, mc_error *err);

/* Whether it is a tensor named `x`, which a step may omit. */
bool mc_param_can_be_implied(const mc_param *param);

/* Checks a value that is not nil, and reads it into the C type that the parameter has. */
mc_status mc_param_read(const mc_param *param, mc_value value, void *field, mc_error *err);

/* Checks `given` against the op's parameters, and reads it into a new struct of its arguments. With
 * `x_is_implied`, as in the steps of a `run`, a tensor `x` may be absent.
 *
 * An argument that fails its check gets a second one, as another language would have meant it (see
 * codec/value/coerce.h). `given` then becomes a copy that holds what was read. */
mc_status mc_op_bind(const mc_actor *actor, const mc_op *op, mc_value *given, bool x_is_implied,
                     mc_arena *arena, void **args, mc_error *err);

#endif
