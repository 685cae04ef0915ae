#include "server/http/origin.h"

#include "server/kserve/number.h"

#include <arpa/inet.h>
#include <string.h>
#include <strings.h>

#define ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

enum { NO_PORT = -1 };

/* HOST or HOST:PORT. The host keeps the brackets of an IPv6 address, and loses a final dot. */
typedef struct {
    const char *host;
    size_t host_length;
    int64_t port;
} authority;

typedef struct {
    const char *scheme;
    size_t scheme_length;
    authority authority; /* with the scheme's usual port, if it names none */
    int64_t usual_port;
} origin;

static bool is_address(const authority *a)
{
    const bool bracketed = a->host[0] == '[';
    const size_t length = a->host_length - (bracketed ? 2 : 0);
    char text[INET6_ADDRSTRLEN] = "";
    if (length >= sizeof text)
        return false;
    memcpy(text, a->host + bracketed, length);
    return inet_pton(bracketed ? AF_INET6 : AF_INET, text, &(struct in6_addr){0}) == 1;
}

static bool parse_authority(authority *out, const char *text)
{
    const bool bracketed = text[0] == '[';
    const char *end = bracketed ? strchr(text, ']') : text + strspn(text, ALPHANUMERIC "-._");
    if (!end || end == text || text[0] == '.')
        return false;
    end += bracketed;
    *out = (authority){text, (size_t)(end - text) - (end[-1] == '.'), NO_PORT};
    if (bracketed && !is_address(out))
        return false;
    return !*end ||
           (*end == ':' && cvd_count_parse(end + 1, &out->port) && out->port <= UINT16_MAX);
}

static bool same_text(const char *a, size_t a_length, const char *b, size_t b_length)
{
    return a_length == b_length && strncasecmp(a, b, a_length) == 0;
}

static bool parse_origin(origin *out, const char *text)
{
    const size_t length = strspn(text, ALPHANUMERIC "+-.");
    if (length == 0 || strncmp(text + length, "://", 3) != 0 ||
        !parse_authority(&out->authority, text + length + 3))
        return false;
    out->scheme = text;
    out->scheme_length = length;
    out->usual_port = same_text(text, length, "http", 4)    ? 80
                      : same_text(text, length, "https", 5) ? 443
                                                            : NO_PORT;
    if (out->authority.port == NO_PORT)
        out->authority.port = out->usual_port;
    return true;
}

static bool same_host(const authority *a, const authority *b)
{
    return same_text(a->host, a->host_length, b->host, b->host_length);
}

static bool is_any(const char *value)
{
    return strcmp(value, "*") == 0;
}

cvd_status cvd_origin_check_options(const cvd_server_options *options, cvd_error *err)
{
    for (size_t i = 0; i < options->allowed_origin_count; i++) {
        const char *value = options->allowed_origins[i];
        if (!is_any(value) && !parse_origin(&(origin){0}, value))
            return cvd_fail(err, CVD_EINVAL,
                            "--allow-origin is \"%.100s\", expected * alone, or one origin such as "
                            "https://app.example:8443, in ASCII and with no path or final slash",
                            value);
    }
    for (size_t i = 0; i < options->allowed_host_count; i++) {
        const char *value = options->allowed_hosts[i];
        authority name;
        if (!is_any(value) && (!parse_authority(&name, value) || name.port != NO_PORT))
            return cvd_fail(err, CVD_EINVAL,
                            "--allow-host is \"%.100s\", expected * alone, or one name such as "
                            "convd.example, in ASCII and with no scheme, port or path",
                            value);
    }
    return CVD_OK;
}

static bool is_within(const authority *a, const char *domain)
{
    const size_t length = strlen(domain);
    if (a->host_length < length)
        return false;
    const char *tail = a->host + a->host_length - length;
    return same_text(tail, length, domain, length) && (tail == a->host || tail[-1] == '.');
}

/* No site can register a name of one label, or one in these domains. */
static bool is_private_name(const char *host)
{
    static const char *const domains[] = {"local", "internal", "home.arpa", "svc"};
    authority asked;
    if (!parse_authority(&asked, host))
        return false;
    for (size_t i = 0; i < sizeof domains / sizeof *domains; i++)
        if (is_within(&asked, domains[i]))
            return true;
    return !memchr(asked.host, '.', asked.host_length);
}

/* Rebinding takes a browser, and a page without TLS, to which browsers send no Sec-Fetch-Site. Such
 * a page's GET has no Origin either. Programs send one of the other two headers at most. */
static bool could_be_rebound(const cvd_provenance *request)
{
    static const char browser[] = "Mozilla/";
    if (request->fetch_site)
        return false;
    return request->origin || (request->language && request->user_agent &&
                               strncmp(request->user_agent, browser, sizeof browser - 1) == 0);
}

/* A site can point its own name at loopback (DNS rebinding), and is then the same origin as the
 * server. It cannot do that with an address, and no name server is asked about localhost. */
static bool host_is_allowed(const cvd_server_options *options, const cvd_listener *listener,
                            const char *host)
{
    authority asked, known;
    const bool sound = parse_authority(&asked, host);
    if (sound && (is_within(&asked, "localhost") || is_address(&asked) ||
                  (parse_authority(&known, listener->address) && same_host(&asked, &known))))
        return true;
    for (size_t i = 0; i < options->allowed_host_count; i++) {
        const char *value = options->allowed_hosts[i];
        if (is_any(value) || (sound && parse_authority(&known, value) && same_host(&asked, &known)))
            return true;
    }
    return false;
}

static const char *find_allowed_origin(const cvd_server_options *options, const char *text)
{
    origin asked, known;
    const bool sound = parse_origin(&asked, text);
    for (size_t i = 0; i < options->allowed_origin_count; i++) {
        const char *value = options->allowed_origins[i];
        if (is_any(value))
            return value;
        if (sound && parse_origin(&known, value) &&
            same_text(asked.scheme, asked.scheme_length, known.scheme, known.scheme_length) &&
            same_host(&asked.authority, &known.authority) &&
            asked.authority.port == known.authority.port)
            return text;
    }
    return NULL;
}

/* Sec-Fetch-Site is the browser's own verdict, which it sends only to HTTPS and loopback. The
 * scheme is not compared with ours, since a proxy may have taken TLS off. */
static bool is_same_origin(const cvd_provenance *request)
{
    if (request->fetch_site)
        return strcmp(request->fetch_site, "same-origin") == 0;
    origin from;
    authority to;
    return request->page ||
           (request->host && parse_origin(&from, request->origin) &&
            parse_authority(&to, request->host) && same_host(&from.authority, &to) &&
            from.authority.port == (to.port == NO_PORT ? from.usual_port : to.port));
}

/* Another site's <script> or <img> comes without an Origin. A link to the page is no harm. */
static bool is_embedded(const cvd_provenance *request)
{
    return request->fetch_site && request->fetch_mode &&
           strcmp(request->fetch_mode, "no-cors") == 0 &&
           strcmp(request->fetch_site, "same-origin") != 0 &&
           strcmp(request->fetch_site, "none") != 0;
}

cvd_status cvd_origin_check(const cvd_server_options *options, const cvd_listener *listener,
                            const cvd_provenance *request, const char **allowed_origin,
                            cvd_error *err)
{
    const char *host = request->host;
    *allowed_origin = request->origin ? find_allowed_origin(options, request->origin) : NULL;
    const bool checks_host = listener->loopback || options->allowed_host_count > 0;
    if (checks_host && host && *host && !host_is_allowed(options, listener, host))
        return cvd_fail(err, CVD_EINVAL,
                        "Host is \"%.100s\", but this port answers only to localhost, IP "
                        "addresses and the names that --allow-host lists",
                        host);
    /* A container's port on 0.0.0.0 may be published on loopback. Programs may still call it by any
     * name, because a Service's name, such as convd.shop, can look just like a site's. */
    if (host && *host && !*allowed_origin && could_be_rebound(request) && !is_private_name(host) &&
        !host_is_allowed(options, listener, host))
        return cvd_fail(err, CVD_EINVAL,
                        "Host is \"%.100s\", but without TLS a browser must use an IP address, a "
                        "private name or one that --allow-host lists",
                        host);
    if (request->origin && !*allowed_origin && !is_same_origin(request))
        return cvd_fail(err, CVD_EINVAL,
                        "Origin is \"%.100s\", and pages of other origins may not call this "
                        "server; --allow-origin lets one in",
                        request->origin);
    if (!request->origin && is_embedded(request) && !find_allowed_origin(options, ""))
        return cvd_fail(err, CVD_EINVAL,
                        "pages of other origins may not embed this server's replies");
    return CVD_OK;
}
