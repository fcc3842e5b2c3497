/* Passes a worker's standard error on to the broker's, and remembers its last line.
 *
 * The relay's thread ends when the last writer has closed the pipe. That may be after the worker's
 * end, and the broker's standard error may block for ever, so nobody joins it. */
#ifndef MC_BROKER_LAUNCH_STDERR_RELAY_H
#define MC_BROKER_LAUNCH_STDERR_RELAY_H

typedef struct mc_stderr_relay mc_stderr_relay;

typedef struct {
    char text[200]; /* clean, and empty if there was none */
} mc_last_line;

/* Gives the pipe's writing end, which the caller must close. NULL if it cannot be started. */
mc_stderr_relay *mc_stderr_relay_new(int *write_fd);

/* Waits a moment for the pipe to be read to its end. */
mc_last_line mc_stderr_relay_finish(mc_stderr_relay *relay);

void mc_stderr_relay_destroy(mc_stderr_relay **relay);

#endif
