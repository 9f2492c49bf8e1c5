/* Reading and printing mount options. */
#include "tools/mount/config.h"

#include "tools/mount/mountpoint.h"

#include <ctype.h>
#include <fnmatch.h>
#include <math.h>
#include <strings.h>

#define SYSTEM_FILE "/etc/gpufs/mount.conf"
#define LONGEST_LINE 8192
#define MOST_SECONDS 1e9

/* Reads a plain decimal, and moves past it and any blanks. */
static bool scan_decimal(const char **cursor, double *value)
{
    char *end;
    *value = strtod(*cursor, &end);
    if (end == *cursor || end != *cursor + strspn(*cursor, "0123456789."))
        return false;
    *cursor = end + strspn(end, " \t");
    return true;
}

static bool is_among(const char *word, const char *pattern)
{
    return fnmatch(pattern, word, FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

static bool parse_text(const char *text, void *field)
{
    char **kept = field;
    free(*kept);
    const char *home = after_prefix(text, "~/") ? getenv("HOME") : NULL;
    *kept = home ? format("%s%s", home, text + 1) : copy_text(text);
    return *text;
}

static bool parse_devices(const char *text, void *field)
{
    return devices_list_is_valid(text) && parse_text(text, field);
}

static bool parse_absolute(const char *text, void *field)
{
    return parse_text(text, field) && **(char **)field == '/';
}

static bool parse_switch(const char *text, void *field)
{
    *(bool *)field = is_among(text, "@(on|yes|true|1)");
    return *(bool *)field || is_among(text, "@(off|no|false|0)");
}

static bool parse_seconds(const char *text, void *field)
{
    return scan_decimal(&text, field) && is_among(text, "?(s)") && *(double *)field <= MOST_SECONDS;
}

static bool parse_amount(const char *text, void *field)
{
    static const char units[] = "BKMGT";
    struct amount *amount = field;
    double number;
    if (!scan_decimal(&text, &number))
        return false;
    if (strcmp(text, "%") == 0) {
        *amount = (struct amount){.percent = number};
        return number > 0 && number <= 100;
    }
    if (!is_among(text, "?(B|[KMGT]?(B|iB))"))
        return false;
    if (*text)
        number = ldexp(number, 10 * (int)(strchr(units, toupper((unsigned char)*text)) - units));
    bool in_bytes = is_among(text, "?(B)");
    if (number < 1 || (in_bytes && number != floor(number)) || number > (double)INT64_MAX)
        return false;
    *amount = (struct amount){.bytes = (uint64_t)number};
    return true;
}

/* As tmpfs's nr_inodes, it takes k, m and g. */
static bool parse_number(const char *text, void *field)
{
    return is_among(text, "*[0-9KMG]") && config_parse_size(text, field);
}

bool config_parse_size(const char *text, uint64_t *bytes)
{
    struct amount amount;
    if (!parse_amount(text, &amount) || !amount.bytes)
        return false;
    *bytes = amount.bytes;
    return true;
}

bool config_parse_seconds(const char *text, double *seconds)
{
    return parse_seconds(text, seconds);
}

#define FIELD(member) offsetof(struct mount_options, member)
#define AMOUNT parse_amount, "a size such as 8G, or a share such as 25%"
#define SECONDS parse_seconds, "a number of seconds"

static const struct key {
    const char *name;
    size_t offset;
    bool (*parse)(const char *text, void *field);
    const char *expected;
} keys[] = {
    {"mountpoint", FIELD(mountpoint), parse_text, "a directory"},
    {"devices", FIELD(device.devices), parse_devices, "all, or a list such as 0:2:cpu"},
    {"size", FIELD(device.size), AMOUNT},
    {"user_size", FIELD(device.user_size), AMOUNT},
    {"allow_other", FIELD(allow_other), parse_switch, "on or off"},
    {"kernel_timeout", FIELD(device.kernel_timeout), SECONDS},
    {"compile_timeout", FIELD(device.compile_timeout), SECONDS},
    {"worker_idle", FIELD(device.worker_idle), SECONDS},
    {"sleep_timeout", FIELD(device.sleep_timeout), SECONDS},
    {"user_files", FIELD(user_files), parse_number, "a number from 1, such as 100000 or 2M"},
    {"user_memory", FIELD(user_memory), AMOUNT},
    {"managed", FIELD(device.managed), parse_switch, "on or off"},
    {"spill", FIELD(device.spill), AMOUNT},
    {"socket", FIELD(socket), parse_absolute, "an absolute path"},
};

static const char for_kernel[] = "@(ro|rw|?(no)@(exec|suid|dev)|noatime|sync|async|dirsync)";
/* What mount(8) and systemd have already acted on, choices of access time that FUSE does not have, and what
 * mount(8) copies from the kernel's list for a remount. */
static const char for_others[] = "@(defaults|nofail|?(no)@(auto|user|diratime|relatime|lazytime)|users|owner|"
                                 "group|_netdev|?(strict)atime|@(user|comment)=*|x-*|"
                                 "remount|default_permissions|@(user|group)_id=*|seclabel)";

/* The value, to free, as its parser takes it. NULL if it depends on the machine. */
static char *show(const struct mount_options *options, const struct key *key)
{
    const void *field = (const char *)options + key->offset;
    if (key->parse == parse_switch)
        return copy_text(*(const bool *)field ? "on" : "off");
    if (key->parse == parse_seconds)
        return format("%.10g", *(const double *)field);
    if (key->parse == parse_number)
        return *(const uint64_t *)field ? format("%" PRIu64, *(const uint64_t *)field) : NULL;
    if (key->parse != parse_amount)
        return *(char *const *)field ? copy_text(*(char *const *)field) : NULL;
    const struct amount *amount = field;
    if (amount->bytes)
        return format("%" PRIu64, amount->bytes);
    return amount->percent > 0 ? format("%g%%", amount->percent) : NULL;
}

static int set_flag(struct mount_options *options, const char *flag)
{
    AUTO_FREE char *earlier = options->kernel_options;
    options->kernel_options = earlier ? format("%s,%s", earlier, flag) : copy_text(flag);
    return 0;
}

static char *unquote(char *value)
{
    size_t length = strlen(value);
    if (length < 2 || !strchr("'\"", *value) || value[length - 1] != *value)
        return value;
    value[length - 1] = '\0';
    return value + 1;
}

/* With no value, a switch is on. */
static int set_key(struct mount_options *options, const char *name, const char *value)
{
    const struct key *key = keys;
    while (strcasecmp(name, key->name) != 0)
        if (++key == keys + COUNT(keys))
            return fail(EINVAL,
                        "unknown option \"%s\": write `key = value`, with a key that `gpufs config` lists",
                        name);
    if (!value)
        value = key->parse == parse_switch ? "on" : "";
    if (!key->parse(value, (char *)options + key->offset))
        return fail(EINVAL, "bad %s \"%s\": expected %s", key->name, value, key->expected);
    return 0;
}

/* Takes `key = value`, or a bare word. */
static int set_option(struct mount_options *options, char *setting)
{
    setting = trim(setting);
    if (!*setting || is_among(setting, for_others))
        return 0;
    if (is_among(setting, for_kernel))
        return set_flag(options, setting);
    const char *name = trim(strsep(&setting, "="));
    return set_key(options, name, setting ? unquote(trim(setting)) : NULL);
}

void config_add_words(const struct mount_options *options, char ***words, size_t *count)
{
    for (const struct key *key = keys; key < keys + COUNT(keys); key++) {
        AUTO_FREE char *value = show(options, key);
        if (value)
            *APPEND(*words, *count) = format("%s=%s", key->name, value);
    }
    if (options->kernel_options)
        *APPEND(*words, *count) = options->kernel_options;
}

int config_take_words(struct mount_options *options, char **words)
{
    for (; *words; words++) {
        AUTO_FREE char *name = format("%.*s", (int)strcspn(*words, "="), *words);
        const char *sign = strchr(*words, '=');
        if (sign)
            TRY(set_key(options, name, sign + 1));
        else
            set_flag(options, name);
    }
    return 0;
}

static char *drop_comment(char *line)
{
    char *from = line + strcspn(line, "=#");
    from += strspn(from, "= \t");
    char *closing = *from == '"' || *from == '\'' ? strchr(from + 1, *from) : NULL;
    for (char *mark = closing ? closing : line; (mark = strchr(mark, '#')); mark++)
        if (mark == line || isspace((unsigned char)mark[-1])) {
            *mark = '\0';
            break;
        }
    return line;
}

/* Reads a line, less its comment. Returns 1 for a line, and 0 at the end. */
static int read_line(FILE *file, char line[LONGEST_LINE])
{
    size_t length = 0;
    for (int letter; (letter = getc(file)) != EOF && letter != '\n'; line[length++] = (char)letter) {
        if (letter == '\0')
            return fail(EINVAL, "this is not plain text: save the file as UTF-8");
        if (length == LONGEST_LINE - 1)
            return fail(EINVAL, "a line is at most %d bytes", LONGEST_LINE - 1);
    }
    line[length] = '\0';
    if (ferror(file))
        return fail_errno("cannot read");
    if (strchr(trim(line), '\r'))
        return fail(EINVAL, "a carriage return is inside the line: end lines with LF or CRLF");
    if (strstr(drop_comment(trim(line)), "\u00a0"))
        return fail(EINVAL, "the line has a no-break space: type a plain one");
    return length > 0 || !feof(file);
}

/* The lines after a bad setting are taken too, so that `doctor` can check them. The first error is returned.
 */
int config_parse(struct mount_options *options, FILE *file, const char *source)
{
    char line[LONGEST_LINE], cause[ERROR_MAX];
    int first = 0, more;
    for (unsigned number = 1; (more = read_line(file, line)) != 0; number++) {
        int result = more < 0 ? more : set_option(options, line);
        if (result < 0 && first == 0) {
            first = fail(-result, "%s:%u: %s", source, number, error_text());
            error_copy(cause, sizeof cause, error_text());
        }
        if (more < 0)
            break;
    }
    return first < 0 ? fail(-first, "%s", cause) : 0;
}

static int read_file(struct mount_options *options, const char *path, bool needed)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return !needed && access(path, F_OK) < 0 ? 0 : fail_errno("%s", path);
    int result = config_parse(options, file, path);
    fclose(file);
    return result;
}

/* Applies either the files that the list names, or the rest of it. */
static int apply_list(struct mount_options *options, const char *list, bool files)
{
    AUTO_FREE char *copy = copy_text(list);
    for (char *rest = copy, *setting; (setting = strsep(&rest, ","));) {
        const char *path = after_prefix(setting, "config=");
        if (path && files)
            TRY(read_file(options, path, true));
        else if (!path && !files)
            TRY(set_option(options, setting));
    }
    return 0;
}

void config_defaults(struct mount_options *options)
{
    *options = (struct mount_options){
        .mountpoint = copy_text("/gpu"),
        .allow_other = geteuid() == 0,
        .device = {.devices = copy_text("all"),
                   .compile_timeout = 60,
                   .worker_idle = 60,
                   .sleep_timeout = 10},
    };
}

void config_free(struct mount_options *options)
{
    free(options->mountpoint);
    free(options->socket);
    free(options->kernel_options);
    free(options->device.devices);
}

int config_apply(struct mount_options *options, const char *list)
{
    TRY(apply_list(options, list, true));
    return apply_list(options, list, false);
}

int config_load(struct mount_options *options, const char *list)
{
    config_defaults(options);
    TRY(read_file(options, SYSTEM_FILE, false));
    if (getenv("HOME")) {
        AUTO_FREE char *path = format("%s/.config/gpufs/mount.conf", getenv("HOME"));
        TRY(read_file(options, path, false));
    }
    return config_apply(options, list);
}

int config_default_directory(const char **directory)
{
    static struct mount_options options;
    if (!*directory && mountpoint_server(".") >= 0)
        *directory = ".";
    if (*directory)
        return 0;
    TRY(config_load(&options, ""));
    *directory = options.mountpoint;
    return 0;
}

int config_check_remount(const struct mount_options *now, const struct mount_options *wanted)
{
    for (const struct key *key = keys; key < keys + COUNT(keys); key++) {
        AUTO_FREE char *old = show(now, key), *new = show(wanted, key);
        /* The mountpoint only says which mount is meant. */
        if (!is_among(key->name, "@(size|user_size|spill|mountpoint)") && strcmp(old ?: "", new ?: "") != 0)
            return fail(EINVAL, "%s cannot change from %s while it is mounted: unmount, and mount again",
                        key->name, old ?: "its default");
    }
    return 0;
}

void config_print(const struct mount_options *options, FILE *out)
{
    for (const struct key *key = keys; key < keys + COUNT(keys); key++) {
        AUTO_FREE char *value = show(options, key);
        if (value)
            fprintf(out, "%s = %s\n", key->name, value);
        else
            fprintf(out, "# %s has its default\n", key->name);
    }
    if (!options->kernel_options)
        return;
    for (const char *letter = options->kernel_options; *letter; letter++)
        fputc(*letter == ',' ? '\n' : *letter, out);
    fputc('\n', out);
}
