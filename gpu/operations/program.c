/* The cache of programs, and the server's side of a compiler process. */
#include "gpu/operations/program.h"

#include "gpu/operations/runner.h"
#include "gpu/records/lock.h"
#include "gpu/worker/clerk.h"

#define CACHED_MAX 512
#define CACHED_BYTES_MAX (256 * MIB)
#define SIGNATURE_MAX (64 * KIB)

static struct program *cache; /* least recently used first */
static uint64_t cached_bytes, last_id;

static const struct role compiler_role = CLERK_ROLE("compile");

/* Gives the answer's memfd, or -1, even on failure: it holds the compiler's words. */
static int ask_compiler(const struct stream *stream, const struct compile_request *request,
                        const struct blob *source, int *answer)
{
    struct clerk *compiler;
    TRY(clerk_claim(&compiler_role, 1, stream->device, stream->user, &compiler));
    /* Made only now, so that those who wait for the compiler hold no descriptor. */
    lock_drop_for_long();
    int fd = memfd_of(source->bytes, source->size);
    lock_take();
    return clerk_ask(compiler, request, sizeof *request, fd, stream->device->options->compile_timeout,
                     answer);
}

int program_parse(const struct blob *answer, struct program *program, const char **words)
{
    const char *texts[4], *cursor = answer->bytes, *end = answer->bytes + answer->size;
    for (size_t i = 0; i < COUNT(texts); i++) {
        texts[i] = cursor;
        cursor = memchr(cursor, '\0', (size_t)(end - cursor));
        if (!cursor || (i < 2 && (size_t)(cursor - texts[i]) > SIGNATURE_MAX))
            return fail(EPROTO, "the compiler sent a bad answer");
        cursor++;
    }
    FILE *image = blob_open(&program->image);
    fwrite(texts[0], 1, strlen(texts[0]) + 1, image);
    fwrite(cursor, 1, (size_t)(end - cursor), image);
    TRY(blob_close(image));
    program->signature = signature_parse(texts[1]);
    signature_lay_out(&program->signature, texts[3]);
    const char *variables = strstr(texts[1], VARIABLE_PREFIX);
    int length = (int)(variables ? MAX(variables - texts[1] - 2, 0) : (ptrdiff_t)strlen(texts[1]));
    program->types = format("%.*s", length, texts[1]);
    *words = texts[2];
    char *name;
    program->traits = (unsigned)strtoul(texts[3], &name, 10);
    snprintf(program->host_function, sizeof program->host_function, "%.*s", (int)strcspn(name, "\n"), name);
    return 0;
}

static bool mentions(const struct blob *source, const char *word)
{
    return memmem(source->bytes, source->size, word, strlen(word)) != NULL;
}

static int compile(struct requester requester, const struct compile_request *request,
                   const struct blob *source, struct program *program)
{
    int answer_fd = -1;
    program->prints =
        request->kind == SOURCE_MODULE || mentions(source, "printf") || mentions(source, "assert");
    int result = ask_compiler(requester.stream, request, source, &answer_fd);
    if (answer_fd < 0)
        return result;
    AUTO(blob_clear) struct blob answer = {0};
    const char *words = "";
    lock_drop();
    int parsed = blob_read(&answer, answer_fd, IMAGE_MAX);
    close(answer_fd);
    if (parsed == 0)
        parsed = program_parse(&answer, program, &words);
    lock_take();
    log_output(&requester.stream->log, requester.reply_to, words, MIN(strlen(words), LOG_BYTES / 4));
    return parsed < 0 ? parsed : result;
}

static void uncache(struct program *program)
{
    HASH_DEL(cache, program);
    cached_bytes -= program->image.size;
    charge_force(&program->charge, (uid_t)program->key.uid, QUOTA_MEMORY, program->image.size);
    program_unref(program);
}

static struct program_key key_of(const struct stream *stream, struct digest digest, const char *kernel)
{
    digest_add(&digest, kernel, strlen(kernel));
    return (struct program_key){digest, stream->user->uid, stream->user->sandbox, stream->device,
                                strchr(kernel, ';') ? stream : NULL};
}

static struct program *find_cached(const struct program_key *key)
{
    lock_assert_held();
    struct program *found;
    HASH_FIND_BYHASHVALUE(hh, cache, key, sizeof *key, (unsigned)key->digest.low, found);
    return found;
}

/* Makes it the most recently used, and gives a reference. */
static struct program *hand_out(struct program *program, struct requester requester)
{
    HASH_ADD_BYHASHVALUE(hh, cache, key, sizeof program->key, (unsigned)program->key.digest.low, program);
    program->refs++;
    if (*program->host_function)
        log_line(&requester.stream->log, requester.reply_to, "warning: " HOST_FUNCTION_ADVICE,
                 program->host_function);
    return program;
}

struct program *program_find(struct requester requester, struct digest digest, const char *kernel)
{
    struct program_key key = key_of(requester.stream, digest, kernel);
    struct program *found = find_cached(&key);
    if (!found)
        return NULL;
    HASH_DEL(cache, found);
    return hand_out(found, requester);
}

int program_make(struct requester requester, struct digest digest, enum source_kind kind,
                 const struct blob *source, const char *kernel, struct program **program)
{
    const struct stream *stream = requester.stream;
    struct compile_request request = {.type = SAY_COMPILE, .kind = kind};
    if (snprintf(request.kernel, sizeof request.kernel, "%s", kernel) >= (int)sizeof request.kernel)
        return fail(EINVAL, "a kernel's name, with those of its variables, is limited to %zu bytes",
                    sizeof request.kernel - 1);
    if (*kernel)
        runner_warm(stream->device, stream->user);
    struct program *made = NEW(struct program);
    *made = (struct program){.refs = 1, .id = PROGRAM_ID | ++last_id, .key = key_of(stream, digest, kernel)};
    int result = compile(requester, &request, source, made);
    if (result < 0) {
        program_unref(made);
        return result;
    }
    cached_bytes += made->image.size;
    struct program *older = find_cached(&made->key);
    if (older)
        uncache(older);
    while (cache && (HASH_COUNT(cache) >= CACHED_MAX || cached_bytes > CACHED_BYTES_MAX))
        uncache(cache);
    *program = hand_out(made, requester);
    return 0;
}

int program_get(struct requester requester, enum source_kind kind, const struct blob *source,
                const char *kernel, struct program **program)
{
    struct digest digest = {kind, 0};
    digest_add(&digest, source->bytes, source->size);
    *program = program_find(requester, digest, kernel);
    return *program ? 0 : program_make(requester, digest, kind, source, kernel, program);
}

int program_note_host_headers(const struct stream *stream, struct blob *source)
{
    struct compile_request request = {.type = SAY_COMPILE, .kind = SOURCE_FOR_DIGEST};
    AUTO_CLOSE int answer = -1;
    struct digest digest;
    TRY(ask_compiler(stream, &request, source, &answer));
    if (pread(answer, &digest, sizeof digest, 0) != sizeof digest)
        return fail(EPROTO, "the compiler sent a bad answer");
    AUTO(blob_clear) struct blob bare = *source;
    FILE *out = blob_open(source);
    fwrite(bare.bytes, 1, bare.size, out);
    fprintf(out, "host_headers%c%016" PRIx64 "%016" PRIx64 "%c", '\0', digest.high, digest.low, '\0');
    return blob_close(out);
}

void program_unref(struct program *program)
{
    if (program && --program->refs == 0) {
        runners_forget(program->id);
        charge_clear(&program->charge);
        blob_clear(&program->image);
        free(program->types);
        free(program->signature.parts);
        free(program);
    }
}
