/* Status codes, and errors that name their cause. */
#ifndef MESHCAST_ERROR_H
#define MESHCAST_ERROR_H

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Public: never renamed or renumbered. On the wire a code is its lower-case name. */
typedef enum {
    MC_OK = 0,
    MC_BAD_REQUEST = 1,
    MC_BAD_SELECTION = 2,
    MC_UNKNOWN_MESH = 3,
    MC_UNKNOWN_ACTOR = 4,
    MC_UNKNOWN_OP = 5,
    MC_BAD_ARGUMENT = 6,
    MC_NOT_FOUND = 7,
    MC_DENIED = 8,
    MC_UNSUPPORTED = 9,
    MC_TOO_LARGE = 10,
    MC_OVERLOADED = 11,
    MC_UNAVAILABLE = 12,
    MC_TIMEOUT = 13,
    MC_CANCELLED = 14,
    MC_WORKER_LOST = 15,
    MC_OUT_OF_MEMORY = 16,
    MC_FAILED = 17
} mc_status;

/* Written only on failure. `text` is one line of valid UTF-8. */
typedef struct {
    mc_status code;
    char text[512];
} mc_error;

/* The wire name, such as "bad_selection". */
const char *mc_status_name(mc_status code);

/* The code with that wire name, or MC_FAILED for a name that this version does not know. */
mc_status mc_status_from_name(const char *name);

/* Sets the code and text. Control characters and broken UTF-8 in the text become '?'. */
void mc_error_set(mc_error *err, mc_status code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Puts "CONTEXT: " before the text. */
void mc_error_prefix(mc_error *err, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* `return mc_fail(err, MC_BAD_ARGUMENT, "...")`. A macro, so that compilers see what it returns;
 * it evaluates `code` twice. */
#define mc_fail(err, code, ...) (mc_error_set(err, code, __VA_ARGS__), (code))

/* Returns from the enclosing function when `call` does not give MC_OK. */
#define MC_TRY(call)                                                                               \
    do {                                                                                           \
        mc_status mc_try_status = (call);                                                          \
        if (mc_try_status != MC_OK)                                                                \
            return mc_try_status;                                                                  \
    } while (0)

#ifdef __cplusplus
}
#endif
#endif
