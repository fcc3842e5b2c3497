#include "broker/metrics/routes.h"

#include "broker/metrics/page/hosts.h"
#include "broker/metrics/page/preview.h"
#include "broker/metrics/pages.h"
#include "codec/value/json.h"

#include <microhttpd.h>

#define PLAIN_TEXT "text/plain; version=0.0.4; charset=utf-8"
#define JSON "application/json"

/* The build makes it from page/index.html. */
static const char page_html[] =
#include <index.html.inc>
    ;

typedef struct route route;

typedef struct {
    mc_routes *routes;
    const route *route;
    const char *rest; /* of the path, after the route's */
    mc_arena *arena;
    mc_http_response *response;
} exchange;

/* One that fails has written nothing. */
struct route {
    const char *path;
    mc_status (*answer)(exchange *call, mc_error *err);
    mc_page *text_page;
    bool is_prefix, is_of_status_page;
};

static mc_status ask(exchange *call, const char *op, mc_value args, mc_value *out, mc_error *err) {
    return mc_broker_link_ask(&call->routes->link, op, args, call->arena, out, err);
}

/* Takes the bytes. */
static void put_body(mc_http_response *response, const char *type, mc_bytes *bytes) {
    response->type = type;
    fwrite(bytes->data, 1, bytes->size, response->body);
    mc_bytes_unref(bytes);
}

static mc_status answer_text(exchange *call, mc_error *err) {
    mc_value status;
    MC_TRY(ask(call, "status", mc_nil(), &status, err));
    if (!call->route->text_page(status, call->response->body))
        call->response->code = MHD_HTTP_SERVICE_UNAVAILABLE;
    return MC_OK;
}

static mc_status answer_html(exchange *call, mc_error *err) {
    (void)err;
    call->response->type = "text/html; charset=utf-8";
    fputs(page_html, call->response->body);
    return MC_OK;
}

static mc_status answer_json(exchange *call, mc_error *err) {
    mc_value status;
    mc_bytes text;
    MC_TRY(ask(call, "status", mc_nil(), &status, err));
    mc_value history = mc_history_samples(call->routes->history, call->arena);
    status = mc_map_with(call->arena, status, "history", history);
    MC_TRY(mc_arena_check(call->arena, err));
    MC_TRY(mc_json_encode(status, &text, err));
    put_body(call->response, JSON, &text);
    return MC_OK;
}

static mc_status answer_preview(exchange *call, mc_error *err) {
    mc_value message;
    mc_bytes preview;
    bool is_png;
    call->response->code = MHD_HTTP_NOT_FOUND;
    MC_TRY(
        ask(call, "preview", MC_MAP_OF(mc_entry("pipeline", mc_str(call->rest))), &message, err));
    mc_value x = mc_map_get(message, "x");
    if (x.kind != MC_TENSOR)
        return mc_fail(err, MC_UNSUPPORTED, "the latest message is %s, and not a tensor",
                       mc_value_kind_name(x));
    MC_TRY(mc_preview_render(x.tensor, call->arena, &preview, &is_png, err));
    call->response->code = MHD_HTTP_OK;
    call->response->tensor = mc_tensor_text(x.tensor);
    put_body(call->response, is_png ? "image/png" : JSON, &preview);
    return MC_OK;
}

static const route all_routes[] = {
    {.path = "/metrics", .answer = answer_text, .text_page = mc_page_metrics},
    {.path = "/live", .answer = answer_text, .text_page = mc_page_live},
    {.path = "/health", .answer = answer_text, .text_page = mc_page_health},
    {.path = "/health/pipelines", .answer = answer_text, .text_page = mc_page_pipelines_health},
    {.path = "/", .answer = answer_html, .is_of_status_page = true},
    {.path = "/status.json", .answer = answer_json, .is_of_status_page = true},
    {.path = "/preview/", .answer = answer_preview, .is_of_status_page = true, .is_prefix = true},
};

static const route *find_route(const char *path) {
    for (const route *one = all_routes; one < all_routes + MC_COUNT(all_routes); one++)
        if (strncmp(path, one->path, strlen(one->path) + !one->is_prefix) == 0)
            return one;
    return NULL;
}

/* Gives the HTTP status, having said why unless that is 200. */
static unsigned check_request(const mc_routes *routes, const route *found,
                              const mc_http_request *request, FILE *to) {
    if (!found || !(streq(request->method, "GET") || streq(request->method, "HEAD"))) {
        fputs("meshcast serves GET /metrics, /health, /health/pipelines and /live\n", to);
        return found ? MHD_HTTP_METHOD_NOT_ALLOWED : MHD_HTTP_NOT_FOUND;
    }
    if (found->is_of_status_page && !routes->page->is_on) {
        fputs("the status page is off; `status_page: true` in the config turns it on\n", to);
        return MHD_HTTP_NOT_FOUND;
    }
    if (found->is_of_status_page && !mc_is_own_host(routes->page, request->host)) {
        fputs("the status page does not answer to this host name; add it to `status_page_hosts`\n",
              to);
        return MHD_HTTP_FORBIDDEN;
    }
    return MHD_HTTP_OK;
}

void mc_routes_answer(mc_routes *routes, const mc_http_request *request,
                      mc_http_response *response) {
    const route *found = find_route(request->path);
    response->type = PLAIN_TEXT;
    response->code = check_request(routes, found, request, response->body);
    if (response->code != MHD_HTTP_OK)
        return;
    mc_error err;
    exchange call = {.routes = routes,
                     .route = found,
                     .rest = request->path + strlen(found->path),
                     .arena = mc_arena_new(),
                     .response = response};
    if (call.arena ? found->answer(&call, &err) : mc_fail_memory(&err)) {
        if (response->code == MHD_HTTP_OK)
            response->code = MHD_HTTP_SERVICE_UNAVAILABLE;
        fprintf(response->body, "%s\n", err.text);
    }
    mc_arena_destroy(&call.arena);
}
