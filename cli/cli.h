/* The program's commands, and what they share. Each takes its own name as argv[0], and returns the
 * exit status. */
#ifndef MC_CLI_CLI_H
#define MC_CLI_CLI_H

#include "meshcast/error.h"

#include <getopt.h>
#include <stdint.h>

enum { MC_EXIT_FAILED = 1, MC_EXIT_USAGE = 2 };

int mc_up_main(int argc, char **argv);
int mc_check_main(int argc, char **argv);
int mc_worker_main(int argc, char **argv);
int mc_call_main(int argc, char **argv);
int mc_status_main(int argc, char **argv);
int mc_restart_main(int argc, char **argv);
int mc_reload_main(int argc, char **argv);
int mc_describe_main(int argc, char **argv);
int mc_peek_main(int argc, char **argv);
int mc_record_main(int argc, char **argv);
int mc_replay_main(int argc, char **argv);
int mc_tap_main(int argc, char **argv);
int mc_selftest_main(int argc, char **argv);
int mc_quantize_main(int argc, char **argv);
int mc_bench_main(int argc, char **argv);
int mc_pause_main(int argc, char **argv);
int mc_resume_main(int argc, char **argv);
int mc_keygen_main(int argc, char **argv);

/* The next option's value, or -1 after the last. Every table has {"help", 0, NULL, 'h'}. This
 * exits after printing `help`, and on an option that is unknown or lacks its argument. */
int mc_cli_option(int argc, char **argv, const struct option *options, const char *help);

/* The current option's argument as an integer in a range. Exits on anything else. */
int32_t mc_cli_integer(const char *flag, int32_t min, int32_t max);

/* The same for a flag that ends in -ms, whose argument may be a duration such as 30s. Where the
 * flag was shortened so that it no longer says ms, a bare number gets a warning. */
int32_t mc_cli_duration_ms(const char *flag, int32_t min_ms, int32_t max_ms);

/* Reports a fault in the command line, and returns MC_EXIT_USAGE. */
int mc_cli_usage(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Reports the error, and returns `exit_status`. */
int mc_cli_fail(const mc_error *err, int exit_status);

/* Blocks SIGINT and SIGTERM, and gives a descriptor that is readable once one has arrived. Call it
 * before any thread starts. */
mc_status mc_cli_signals(int *fd, mc_error *err);

/* The same for `up` and `worker`. From then on, no fault of standard error can end or block them.
 */
mc_status mc_cli_start_service(int *signals, mc_error *err);

#define MC_LOG_HELP                                                                                \
    "  --log-format NAME   text (the default), json or plain; or $MESHCAST_LOG_FORMAT\n"           \
    "  --log-level NAME    info (the default), warning or error; or $MESHCAST_LOG_LEVEL\n"

enum { MC_OPTION_LOG_FORMAT = 0x200, MC_OPTION_LOG_LEVEL };

/* Puts either option into the environment, for mc_log_configure and for launched workers. */
void mc_cli_log_option(int option);

#endif
