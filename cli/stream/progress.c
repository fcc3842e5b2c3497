#include "cli/stream/stream.h"

#include "broker/core/core.h"
#include "cli/output/figures.h"
#include "codec/base/log.h"

enum { DRAW_EVERY_MS = 200 };

/* The cursor is left at the start of the line, so that a line of the log replaces it. */
#define ERASE "\033[K\r"

int64_t mc_stream_progress_draw(mc_stream_progress *progress) {
    if (progress->draw_at_ms == 0 && !isatty(STDERR_FILENO))
        progress->draw_at_ms = MC_NEVER;
    if (zclock_mono() < progress->draw_at_ms)
        return progress->draw_at_ms;
    char share[16] = "";
    if (progress->share > 0)
        snprintf(share, sizeof share, ", %d%%", (int)(progress->share * 100));
    fprintf(stderr, "%lld messages, %sB%s" ERASE, (long long)progress->messages,
            mc_show_amount((double)progress->bytes, 1000, 4).text, share);
    progress->draw_at_ms = zclock_mono() + DRAW_EVERY_MS;
    return progress->draw_at_ms;
}

void mc_stream_progress_erase(void) {
    if (isatty(STDERR_FILENO))
        fputs(ERASE, stderr);
}

void mc_stream_progress_end(const mc_stream_progress *progress, const char *verb) {
    mc_stream_progress_erase();
    mc_log("%s %lld message%s (%sB)", verb, (long long)progress->messages,
           progress->messages == 1 ? "" : "s",
           mc_show_amount((double)progress->bytes, 1000, 4).text);
}
