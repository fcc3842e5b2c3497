#include "broker/metrics/server.h"

#include "broker/metrics/listener.h"
#include "broker/metrics/routes.h"
#include "codec/base/log.h"

#include <dlfcn.h>
#include <microhttpd.h>

enum { CONNECTIONS = 64, CONNECTION_BYTES = 16 << 10, IDLE_S = 5 };

/* The policy lets the status page load nothing but its own data, and make no markup from text. */
static const char *const usual_headers[][2] = {
    {"Allow", "GET, HEAD"},
    {"Cache-Control", "no-store"},
    {"X-Content-Type-Options", "nosniff"},
    {"Cross-Origin-Resource-Policy", "same-origin"},
    {"Content-Security-Policy",
     "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; "
     "connect-src 'self'; img-src blob: data:; base-uri 'none'; require-trusted-types-for "
     "'script'"},
};

struct mc_metrics {
    __typeof__(MHD_start_daemon) *start_daemon;
    __typeof__(MHD_stop_daemon) *stop_daemon;
    __typeof__(MHD_create_response_from_buffer) *create_response_from_buffer;
    __typeof__(MHD_add_response_header) *add_response_header;
    __typeof__(MHD_queue_response) *queue_response;
    __typeof__(MHD_destroy_response) *destroy_response;
    __typeof__(MHD_lookup_connection_value) *lookup_connection_value;
    struct MHD_Daemon *daemon;
    mc_routes routes;
};

/* Every worker is this same program, so linking the library would load GnuTLS and eight more
 * libraries into each: in the `startup` benchmark, 12% more memory and about a fifth more time. Its
 * static archive would put an HTTP parser beyond the distribution's security updates, and LGPL code
 * into our binaries. So only a broker with `metrics` loads it, and it stays loaded. */
static mc_status load_library(mc_metrics *self, mc_error *err) {
    void *library = dlopen("libmicrohttpd.so.12", RTLD_NOW | RTLD_LOCAL);
#define FIND(name) (self->name = dlsym(library, "MHD_" #name))
    if (library && FIND(start_daemon) && FIND(stop_daemon) && FIND(create_response_from_buffer) &&
        FIND(add_response_header) && FIND(queue_response) && FIND(destroy_response) &&
        FIND(lookup_connection_value))
        return MC_OK;
    return mc_fail(err, MC_UNSUPPORTED, "this needs the package libmicrohttpd12: %s", dlerror());
}

static void add_headers(mc_metrics *self, const mc_http_response *answer,
                        struct MHD_Response *response) {
    self->add_response_header(response, "Content-Type", answer->type);
    if (*answer->tensor.text)
        self->add_response_header(response, "Meshcast-Tensor", answer->tensor.text);
    for (size_t i = 0; i < MC_COUNT(usual_headers); i++)
        self->add_response_header(response, usual_headers[i][0], usual_headers[i][1]);
}

/* Answers as soon as the headers are in. The library then reads no body, and closes the connection,
 * so an idle scraper keeps none of the few. */
static enum MHD_Result handle(void *context, struct MHD_Connection *connection, const char *path,
                              const char *method, const char *version, const char *upload,
                              size_t *upload_size, void **state) {
    (void)version, (void)upload, (void)upload_size, (void)state;
    mc_metrics *self = context;
    char *body = NULL;
    size_t size;
    FILE *to = open_memstream(&body, &size);
    if (!to)
        return MHD_NO;
    mc_http_request request = {
        .method = method,
        .path = path,
        .host = self->lookup_connection_value(connection, MHD_HEADER_KIND, "Host")};
    mc_http_response answer = {.body = to};
    mc_routes_answer(&self->routes, &request, &answer);
    bool whole = !ferror(to);
    struct MHD_Response *response =
        fclose(to) == 0 && whole && body
            ? self->create_response_from_buffer(size, body, MHD_RESPMEM_MUST_COPY)
            : NULL;
    free(body);
    if (!response)
        return MHD_NO;
    add_headers(self, &answer, response);
    enum MHD_Result result = self->queue_response(connection, answer.code, response);
    self->destroy_response(response);
    return result;
}

static mc_status start(mc_metrics *self, const mc_config *config, const char *broker,
                       mc_error *err) {
    mc_listener listener;
    MC_TRY(load_library(self, err));
    self->routes.page = &config->status_page;
    MC_TRY(mc_broker_link_open(&self->routes.link, broker, "", err));
    if (config->status_page.is_on)
        MC_TRY(mc_history_start(broker, &self->routes.history, err));
    MC_TRY(mc_listener_open(config->metrics, &listener, err));
    self->daemon = self->start_daemon(
        MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL, NULL, handle, self,
        MHD_OPTION_LISTEN_SOCKET, listener.fd, MHD_OPTION_CONNECTION_LIMIT, (unsigned)CONNECTIONS,
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)CONNECTION_BYTES, MHD_OPTION_CONNECTION_TIMEOUT,
        (unsigned)IDLE_S, MHD_OPTION_END);
    if (!self->daemon) /* it has closed the listener */
        return mc_fail(err, MC_FAILED, "libmicrohttpd did not start");
    mc_log("metrics are at %s/metrics", listener.url);
    if (config->status_page.is_on)
        mc_log("the status page is at %s/", listener.url);
    return MC_OK;
}

mc_status mc_metrics_start(const mc_config *config, const char *broker, mc_metrics **out,
                           mc_error *err) {
    *out = calloc(1, sizeof **out);
    mc_status status = *out ? start(*out, config, broker, err) : mc_fail_memory(err);
    if (status)
        mc_error_prefix(err, "cannot serve metrics on %s", config->metrics);
    return status;
}

void mc_metrics_destroy(mc_metrics **metrics) {
    mc_metrics *self = *metrics;
    if (!self)
        return;
    if (self->daemon)
        self->stop_daemon(self->daemon);
    mc_history_destroy(&self->routes.history);
    mc_broker_link_close(&self->routes.link);
    free(self);
    *metrics = NULL;
}
