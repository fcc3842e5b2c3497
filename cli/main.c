#include "cli/cli.h"

#include "codec/base/log.h"
#include "codec/base/text.h"
#include "codec/value/typed.h"
#include "meshcast/version.h"

#include <czmq.h>
#include <sys/signalfd.h>

static const struct {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *help;
} commands[] = {
    {"up", mc_up_main, "start a broker and its workers"},
    {"call", mc_call_main, "send one request, and print or save its results"},
    {"status", mc_status_main, "show a broker's workers, queues and counters"},
    {"reload", mc_reload_main, "have a broker read its config again"},
    {"describe", mc_describe_main, "list actors, their ops and arguments"},
    {"restart", mc_restart_main, "replace a broker's workers, and fail no request"},
    {"check", mc_check_main, "check a config without starting anything"},
    {"pause", mc_pause_main, "make a pipeline take no more messages"},
    {"resume", mc_resume_main, "let a paused or stopped pipeline go on"},
    {"worker", mc_worker_main, "join a broker as one of its workers"},
    {"peek", mc_peek_main, "show what a stream holds, and the config that reads it"},
    {"record", mc_record_main, "store a stream's messages in a file"},
    {"replay", mc_replay_main, "send a recording's messages again"},
    {"tap", mc_tap_main, "save the next message of a running pipeline"},
    {"selftest", mc_selftest_main, "check every tensor op on a device against the reference"},
    {"quantize", mc_quantize_main, "convert a Hugging Face model into an FP8 checkpoint"},
    {"bench", mc_bench_main, "measure a mesh's latency, rates and kernels"},
    {"keygen", mc_keygen_main, "make a key pair for CURVE"},
};

static const char *command_name = "";
static const char *typed_flag = ""; /* the word that gave the current option */

int mc_cli_usage(const char *format, ...) {
    char text[800];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    mc_log_error("%s", text);
    fprintf(stderr, "See `meshcast %s%s--help`.\n", command_name, *command_name ? " " : "");
    return MC_EXIT_USAGE;
}

int mc_cli_fail(const mc_error *err, int exit_status) {
    fflush(stdout);
    mc_log_error("%s", err->text);
    return exit_status;
}

/* getopt_long gives one answer for an unknown name, an ambiguous one, and a needless value. */
static int refuse_option(const char *word, const struct option *options) {
    char known[400] = "", flag[32];
    bool is_long = strncmp(word, "--", 2) == 0;
    for (; options->name; options++) {
        int size = snprintf(flag, sizeof flag, "--%s", options->name);
        if (!options->has_arg && strncmp(word, flag, (size_t)size) == 0 && word[size] == '=')
            return mc_cli_usage("%s takes no value", flag);
        mc_text_list(known, sizeof known, flag);
    }
    if (optopt && !is_long)
        return mc_cli_usage("unknown option '-%c' (known: %s)", optopt, known);
    return mc_cli_usage("unknown option '%.200s' (known: %s)", word, known);
}

int mc_cli_option(int argc, char **argv, const struct option *options, const char *help) {
    bool has_output = false;
    for (const struct option *known = options; known->name; known++)
        has_output |= known->val == 'o';
    int option = getopt_long(argc, argv, has_output ? ":ho:" : ":h", options, NULL);
    if (option == 'h') {
        fputs(help, stdout);
        exit(0);
    }
    if (option == ':')
        exit(mc_cli_usage("%s needs a value", argv[optind - 1]));
    if (option == '?')
        exit(refuse_option(argv[optind - 1], options));
    if (option != -1)
        typed_flag = argv[optarg == argv[optind - 1] ? optind - 2 : optind - 1];
    return option;
}

/* Without the spaces that `wc -l` and the like put before a number. */
static mc_value option_number(void) {
    return mc_typed_number(mc_str(optarg + strspn(optarg, " \t\n\v\f\r")));
}

int32_t mc_cli_integer(const char *flag, int32_t min, int32_t max) {
    mc_value value = option_number();
    if (value.kind != MC_INT || value.integer < min || value.integer > max)
        exit(mc_cli_usage("%s takes an integer from %d to %d, not '%s'", flag, min, max, optarg));
    return (int32_t)value.integer;
}

int32_t mc_cli_duration_ms(const char *flag, int32_t min_ms, int32_t max_ms) {
    mc_value value = option_number();
    int size = (int)strcspn(typed_flag, "=");
    if (value.kind == MC_INT && (size_t)size < strlen(flag))
        mc_log_warning("%.*s %s means %s milliseconds; for seconds, write %.*s %ss", size,
                       typed_flag, optarg, optarg, size, typed_flag, optarg);
    int64_t ms;
    mc_error err;
    if (mc_typed_duration(value, flag, min_ms, max_ms, &ms, &err))
        exit(mc_cli_usage("%s", err.text));
    return (int32_t)ms;
}

void mc_cli_log_option(int option) {
    setenv(option == MC_OPTION_LOG_FORMAT ? MC_LOG_FORMAT_VARIABLE : MC_LOG_LEVEL_VARIABLE, optarg,
           1);
}

mc_status mc_cli_start_service(int *signals, mc_error *err) {
    signal(SIGPIPE, SIG_IGN); /* a plugin may print too */
    mc_log_start();
    return mc_cli_signals(signals, err);
}

mc_status mc_cli_signals(int *fd, mc_error *err) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    *fd = signalfd(-1, &signals, SFD_CLOEXEC);
    if (*fd < 0)
        return mc_fail(err, MC_FAILED, "cannot watch for signals: %s", strerror(errno));
    return MC_OK;
}

static void print_help(FILE *to) {
    fputs("meshcast puts a mesh of GPU workers behind one ZeroMQ endpoint.\n\n"
          "usage: meshcast COMMAND [OPTIONS]\n"
          "       meshcast --version\n\n",
          to);
    for (size_t i = 0; i < MC_COUNT(commands); i++)
        fprintf(to, "  %-10s %s\n", commands[i].name, commands[i].help);
    fputs("\nEach command has its own --help. To try it:\n"
          "  meshcast call --local 4 worker.whoami\n",
          to);
}

static int refuse_command(const char *word) {
    char known[200] = "";
    for (size_t i = 0; i < MC_COUNT(commands); i++)
        mc_text_list(known, sizeof known, commands[i].name);
    if (*word == '-')
        return mc_cli_usage("a command comes before '%.200s' (known: %s)", word, known);
    return mc_cli_usage("unknown command '%.200s' (known: %s)", word, known);
}

static int run(int argc, char **argv) {
    if (argc == 0) {
        print_help(stderr);
        return MC_EXIT_USAGE;
    }
    if (argc == 2 && strcmp(argv[0], "help") == 0) {
        argv[0] = argv[1];
        argv[1] = "--help";
    }
    for (size_t i = 0; i < MC_COUNT(commands); i++) {
        if (strcmp(argv[0], commands[i].name) == 0) {
            command_name = commands[i].name;
            return commands[i].run(argc, argv);
        }
    }
    if (strcmp(argv[0], "--version") == 0)
        puts("meshcast " MC_VERSION);
    else if (strcmp(argv[0], "--help") == 0 || strcmp(argv[0], "-h") == 0 ||
             strcmp(argv[0], "help") == 0)
        print_help(stdout);
    else
        return refuse_command(argv[0]);
    return 0;
}

/* The number of a closed standard descriptor would go to the first socket, and what is printed
 * would then go into that. Writing to a closed standard output still fails. */
static void fill_standard_descriptors(void) {
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0)
            open("/dev/null", fd == STDERR_FILENO ? O_WRONLY : O_RDONLY);
}

int main(int argc, char **argv) {
    fill_standard_descriptors();
    zsys_handler_set(NULL);   /* or CZMQ takes over SIGINT and SIGTERM */
    signal(SIGXFSZ, SIG_IGN); /* a write past `ulimit -f` fails, and cleans up, like any other */
    int status = run(argc - 1, argv + 1);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        mc_log_error("cannot write to standard output: %s", strerror(errno));
        return MC_EXIT_FAILED;
    }
    return status;
}
