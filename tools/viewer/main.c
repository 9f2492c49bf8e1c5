/* The program that `gpufs view` becomes: who may ask for the page, and HTTP. A page asks for each frame once
 * it has the last, so nothing queues for a slow one, and nothing runs while none is open. */
#include "tools/base/report.h"
#include "tools/viewer/site.h"

#include <arpa/inet.h>
#include <locale.h>
#include <microhttpd.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/stat.h>

#define TOKEN_BYTES 16
#define CONNECTIONS_MAX 256
#define IDLE_SECONDS 60

static const char *root;
static char prefix[2 * TOKEN_BYTES + 3]; /* "/TOKEN/" */

static const char *const safety_headers[][2] = {
    {"Content-Security-Policy",
     "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
     "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"},
    {"X-Content-Type-Options", "nosniff"},
    {"Referrer-Policy", "no-referrer"},
    {"Cross-Origin-Resource-Policy", "same-origin"},
    {"Cache-Control", "no-store"},
};

/* Any other name could be one that a web site has pointed here. The port is whatever `ssh -L` made it. */
static bool is_loopback(const char *host)
{
    static const char *const names[] = {"localhost", "127.0.0.1", "[::1]"};
    for (size_t i = 0; i < COUNT(names); i++) {
        if (strncasecmp(host, names[i], strlen(names[i])) != 0)
            continue;
        const char *port = host + strlen(names[i]);
        return !*port || (*port == ':' && !port[1 + strspn(port + 1, "0123456789")]);
    }
    return false;
}

/* How long this takes does not tell how much of a guess was right. */
static bool has_token(const char *url)
{
    if (strlen(url) < strlen(prefix))
        return false;
    unsigned difference = 0;
    for (size_t i = 0; prefix[i]; i++)
        difference |= (unsigned char)(url[i] ^ prefix[i]);
    return difference == 0;
}

static const char *value_of(struct MHD_Connection *connection, enum MHD_ValueKind kind, const char *key)
{
    return MHD_lookup_connection_value(connection, kind, key) ?: "";
}

static unsigned status_of(int result)
{
    switch (-result) {
    case ENOENT:
        return MHD_HTTP_NOT_FOUND;
    case EACCES:
        return MHD_HTTP_FORBIDDEN;
    case EROFS:
        return MHD_HTTP_METHOD_NOT_ALLOWED;
    case EINVAL:
    case E2BIG:
        return MHD_HTTP_BAD_REQUEST;
    default:
        return MHD_HTTP_SERVICE_UNAVAILABLE;
    }
}

static int check_request(struct MHD_Connection *connection, const char *url, const char *method)
{
    if (!is_loopback(value_of(connection, MHD_HEADER_KIND, "Host")))
        return fail(EACCES, "This page is served only as localhost, 127.0.0.1 or [::1].");
    if (!has_token(url))
        return fail(EACCES, "Open the whole address that `gpufs view` printed.");
    if (strcmp(method, "GET") != 0 && strcmp(method, "HEAD") != 0)
        return fail(EROFS, "This page only reads.");
    return 0;
}

/* Takes over the answer's body and file. */
static enum MHD_Result reply(struct MHD_Connection *connection, unsigned status, struct answer *answer)
{
    struct stat file = {0};
    if (answer->file >= 0)
        fstat(answer->file, &file);
    struct MHD_Response *response =
        must(answer->file >= 0 ? MHD_create_response_from_fd64((uint64_t)file.st_size, answer->file)
                               : MHD_create_response_from_buffer(answer->body.size, answer->body.bytes,
                                                                 MHD_RESPMEM_MUST_FREE));
    for (size_t i = 0; i < COUNT(safety_headers); i++)
        MHD_add_response_header(response, safety_headers[i][0], safety_headers[i][1]);
    MHD_add_response_header(response, "Content-Type", answer->type);
    if (*answer->tag)
        MHD_add_response_header(response, "ETag", answer->tag);
    enum MHD_Result queued = MHD_queue_response(connection, status, response);
    MHD_destroy_response(response);
    return queued;
}

static enum MHD_Result on_request(void *unused, struct MHD_Connection *connection, const char *url,
                                  const char *method, const char *protocol, const char *upload,
                                  size_t *upload_size, void **begun)
{
    (void)unused, (void)protocol, (void)upload;
    int result = check_request(connection, url, method);
    /* An answer before the end of the request would close the connection. */
    if (result == 0 && (!*begun || *upload_size > 0)) {
        *begun = connection;
        *upload_size = 0;
        return MHD_YES;
    }
    struct answer answer = {.file = -1};
    const char *seen = value_of(connection, MHD_HEADER_KIND, "If-None-Match");
    int socket = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    if (result == 0)
        result = site_answer(&(struct question){root, url + strlen(prefix),
                                                value_of(connection, MHD_GET_ARGUMENT_KIND, "path"),
                                                value_of(connection, MHD_GET_ARGUMENT_KIND, "options"), seen,
                                                socket},
                             &answer);
    bool unchanged = *answer.tag && strcmp(answer.tag, seen) == 0;
    if (result < 0 || unchanged)
        blob_clear(&answer.body);
    if (result == 0 || unchanged)
        return reply(connection, unchanged ? MHD_HTTP_NOT_MODIFIED : MHD_HTTP_OK, &answer);
    answer.type = "text/plain; charset=utf-8";
    answer.body = (struct blob){copy_text(error_text()), strlen(error_text())};
    answer.file = -1;
    return reply(connection, status_of(result), &answer);
}

/* Returns the socket, and gives the port that it got. */
static int listen_on(uint16_t *port)
{
    struct sockaddr_in address = {
        .sin_family = AF_INET, .sin_port = htons(*port), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        bind(fd, (struct sockaddr *)&address, size) < 0 || listen(fd, SOMAXCONN) < 0 ||
        getsockname(fd, (struct sockaddr *)&address, &size) < 0)
        return fail_errno("cannot listen on port %u", *port);
    *port = ntohs(address.sin_port);
    return fd;
}

static int make_token(void)
{
    unsigned char token[TOKEN_BYTES];
    if (getentropy(token, sizeof token) < 0)
        return fail_errno("cannot make a token");
    char *end = stpcpy(prefix, "/");
    for (size_t i = 0; i < sizeof token; i++)
        end += snprintf(end, 3, "%02x", token[i]);
    *end = '/';
    return 0;
}

/* It is enough that it interrupts a wait: see site.c. */
static void on_hang_up(int signal)
{
    (void)signal;
}

static int serve(uint16_t port)
{
    TRY(make_token());
    int listener = listen_on(&port);
    TRY(listener);
    sigset_t endings;
    sigemptyset(&endings);
    sigaddset(&endings, SIGINT);
    sigaddset(&endings, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &endings, NULL);
    signal(SIGPIPE, SIG_IGN);
    sigaction(SIGIO, &(struct sigaction){.sa_handler = on_hang_up}, NULL);
    if (!MHD_start_daemon(MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD, 0, NULL, NULL,
                          on_request, NULL, MHD_OPTION_LISTEN_SOCKET, listener, MHD_OPTION_CONNECTION_LIMIT,
                          CONNECTIONS_MAX, MHD_OPTION_CONNECTION_TIMEOUT, IDLE_SECONDS, MHD_OPTION_END))
        return fail(EIO, "cannot start serving");
    printf("http://127.0.0.1:%u%s\n", port, prefix);
    if (fflush(stdout) != 0)
        return fail_errno("standard output");
    if (isatty(STDERR_FILENO))
        fprintf(stderr, "From another machine, first run `ssh -L %u:localhost:%u HOST`. Ctrl-C ends this.\n",
                port, port);
    sigwait(&endings, &(int){0});
    /* Stopping the daemon would wait for answers that are waiting for a kernel. */
    _exit(0);
}

/* The command has checked the words, which are `gpufs view ROOT --port N`. */
int main(int count, char **words)
{
    assert(count == 5);
    setlocale(LC_CTYPE, "C.UTF-8");
    prctl(PR_SET_NAME, "gpufs");
    root = words[2];
    serve((uint16_t)strtoul(words[4], NULL, 10));
    return complain();
}
