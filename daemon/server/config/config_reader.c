#include "daemon/server/config/config_reader.h"

#include <ctype.h>
#include <grp.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/headroom.h"
#include "daemon/base/meminfo.h"
#include "daemon/base/text.h"
#include "daemon/server/config/credentials.h"
#include "daemon/server/config/ini_file.h"
#include "daemon/server/config/paths.h"
#include "daemon/server/config/setting_types.h"
#include "proto/tcp.h"

#define DEFAULT_CACHE_BYTES (UINT64_C(1) << 30)
#define DEFAULT_DRAIN_US (UINT64_C(10) * 1000 * 1000)
#define DEFAULT_HANG_US (UINT64_C(60) * 1000 * 1000)
#define DEFAULT_JOB_TIME_US (UINT64_C(3600) * 1000 * 1000)
#define DEFAULT_WEIGHTS_TO_DISK_US (UINT64_C(10) * 1000 * 1000)
#define DEFAULT_KEEP_WARM_US (UINT64_C(5) * 60 * 1000 * 1000)

static const struct policy default_policy = {
    {LIMIT_AUTO, LIMIT_AUTO, LIMIT_AUTO, LIMIT_AUTO, LIMIT_AUTO}, 1, CLD_PRIORITY_HIGH};

// Settings

#define CHOICE(expected, ...)                                                                      \
    (&(const struct setting_type){expected, read_choice, sizeof(int32_t), {__VA_ARGS__}})
#define IN(kind) (1U << SECTION_##kind)
#define IN_POLICIES (IN(EVERYONE) | IN(USER) | IN(TENANT))
#define FIELD(name) offsetof(struct section, name)

static const struct setting {
    const char *name;
    unsigned sections;
    size_t offset;
    const struct setting_type *type;
} settings[] = {
    {"socket", IN(CLD) | IN(TENANT), FIELD(socket), &path_value},
    {"socket_mode", IN(CLD) | IN(TENANT), FIELD(socket_mode), &mode_value},
    {"cache_dir", IN(CLD), FIELD(workers.cache_dir), &path_value},
    {"cache_size", IN(CLD), FIELD(workers.cache_bytes), &size_value},
    {"matmul", IN(CLD), FIELD(workers.matmul),
     CHOICE("auto, native or clblast", NULL, "auto", "native", "clblast")},
    {"kernels", IN(CLD), FIELD(workers.kernels),
     CHOICE("auto, portable, gpu, sm80 or cooperative", "auto", "portable", "gpu", "sm80",
            "cooperative")},
    {"interpreter", IN(CLD), FIELD(workers.interpreter),
     CHOICE("auto, never or always", "auto", "never", "always")},
    {"busy_wait", IN(CLD), FIELD(workers.busy_wait_us), &busy_wait_value},
    {"keep_warm", IN(CLD), FIELD(workers.keep_warm_us), &time_value},
    {"weights_to_disk", IN(CLD), FIELD(workers.weights_to_disk_us), &time_value},
    {"slice", IN(CLD), FIELD(workers.slice_us), &slice_value},
    {"hang", IN(CLD), FIELD(workers.hang_us), &time_value},
    {"job_time", IN(CLD), FIELD(workers.job_time_us), &time_value},
    {"drain", IN(CLD), FIELD(drain_us), &time_value},
    {"exclude_devices", IN(CLD), FIELD(exclude_devices), &text_value},
    {"device_memory", IN(CLD), FIELD(workers.device_memory), &size_value},

    {"listen", IN(CLD), FIELD(listen), &address_value},
    {"certificate", IN(CLD), FIELD(certificate), &path_value},
    {"key", IN(CLD), FIELD(key), &path_value},
    {"client_authority", IN(CLD), FIELD(client_authority), &path_value},
    {"token_file", IN(USER) | IN(TENANT), FIELD(token_file), &path_value},
    {"certificate_name", IN(USER) | IN(TENANT), FIELD(certificate_name), &text_value},

    {"connections", IN_POLICIES, FIELD(policy.limits[RESOURCE_CONNECTIONS]), &count_quota_value},
    {"handles", IN_POLICIES, FIELD(policy.limits[RESOURCE_HANDLES]), &count_quota_value},
    {"jobs", IN_POLICIES, FIELD(policy.limits[RESOURCE_JOBS]), &count_quota_value},
    {"host_memory", IN_POLICIES, FIELD(policy.limits[RESOURCE_HOST_MEMORY]), &size_quota_value},
    {"device_memory", IN_POLICIES, FIELD(policy.limits[RESOURCE_DEVICE_MEMORY]), &size_quota_value},
    {"weight", IN_POLICIES, FIELD(policy.weight), &weight_value},
    {"highest_priority", IN_POLICIES, FIELD(policy.highest_priority),
     CHOICE("low, normal or high", "normal", "low", "high")},

    {"own_kernels", IN_POLICIES, FIELD(policy.own_kernels),
     CHOICE("auto, yes or no", "auto", "yes", "no")},
    {"path", IN(MODEL), FIELD(model.path), &path_value},
    {"devices", IN(MODEL), FIELD(model.devices), &text_value},
    {"shape", IN(MODEL), FIELD(model.shape), &text_value},
    {"pad", IN(MODEL), FIELD(model.pad), &text_value},
    {"fill", IN(MODEL), FIELD(model.fill), &text_value},
    {"precision", IN(MODEL), FIELD(model.precision), CHOICE("f32 or f16", "f32", "f16")},
    {"batching", IN(MODEL), FIELD(model.batching),
     CHOICE("auto, declared or off", "auto", "declared", "off")},
};

static const char *const section_words[] = {"cld", "everyone", "user", "tenant", "model"};

// Prefers the setting of this name that belongs in this kind of section, since names can repeat.
static const struct setting *find_setting(struct arena *arena, const char *typed,
                                          enum section_kind kind) {
    char *name = arena_format(arena, "%s", typed);
    for (char *gap = name; (gap = strpbrk(gap, "- "));) *gap = '_';
    const struct setting *found = NULL;
    for (size_t i = 0; i < LENGTH(settings); i++)
        if (strcasecmp(name, settings[i].name) == 0 &&
            (!found || settings[i].sections & 1U << kind))
            found = &settings[i];
    return found;
}

static uint64_t bit_of(const struct setting *setting) {
    return UINT64_C(1) << (setting - settings);
}

// Sections

static bool find_user(const char *name, uid_t *uid, struct error *error) {
    const struct passwd *user = getpwnam(name);
    char *end;
    unsigned long long number = strtoull(name, &end, 10);
    *uid = user ? user->pw_uid : (uid_t)number;
    return user || (isdigit((unsigned char)*name) && !*end && number == *uid) ||
           error_set(error, CLD_INVALID, "there is no user \"%s\"", name);
}

// Splits "tenant  'a b' " into its kind and its name.
static bool read_title(struct arena *arena, const char *title, struct section *section) {
    title += strspn(title, " \t");
    size_t length = strcspn(title, " \t:"), kind = SECTION_CLD;
    while (length && kind < LENGTH(section_words) &&
           (strlen(section_words[kind]) != length ||
            strncasecmp(title, section_words[kind], length) != 0))
        kind++;
    const char *name = title + length + strspn(title + length, " \t:");
    char *kept = ini_unquote(arena, name);
    if (!kept) kept = arena_format(arena, "%s", name);
    *section = (struct section){(enum section_kind)kind, kept, .socket_mode = MODE_FROM_UMASK};
    return kind < LENGTH(section_words) && (kind >= SECTION_USER) == (*kept != '\0') &&
           sanitize_line(kept);
}

static struct section *find_section(struct config *config, const struct ini_line *line,
                                    struct error *error) {
    struct section wanted;
    if (!read_title(&config->arena, line->section, &wanted))
        error_set(error, CLD_INVALID,
                  "unknown section [%s]; the sections are [cld], [everyone], [user NAME], [tenant "
                  "NAME] and [model NAME]",
                  line->section);
    if (strlen(wanted.name) > MAX_NAME_BYTES)
        error_set(error, CLD_INVALID, "the name in the title has over %d bytes", MAX_NAME_BYTES);
    if (error->status ||
        (wanted.kind == SECTION_USER && !find_user(wanted.name, &wanted.uid, error)))
        return NULL;
    if (wanted.kind < SECTION_USER)
        return wanted.kind == SECTION_CLD ? &config->cld : &config->everyone;
    for (size_t i = 0; i < config->named.count; i++) {
        struct section *section = &config->named.items[i];
        bool same = wanted.kind == SECTION_USER ? section->uid == wanted.uid
                                                : !strcmp(section->name, wanted.name);
        if (section->kind == wanted.kind && same) return section;
    }
    wanted.line = line->number;
    LIST_ADD(&config->arena, config->named, wanted);
    return &config->named.items[config->named.count - 1];
}

// Whether the text starts with a section's title, or with a setting's name and its "=" or ":".
static bool starts_title_or_setting(struct arena *arena, const char *text, bool has_assignments) {
    bool is_title = *text == '[';
    int length = (int)strcspn(text + is_title, is_title ? "]" : " \t=:");
    const char *word = arena_format(arena, "%.*s", length, text + is_title);
    if (is_title) return text[1 + length] && read_title(arena, word, &(struct section){0});
    const char *sign = text + length + strspn(text + length, " \t");
    return (*sign == '=' || *sign == ':') && !(has_assignments && sign == text + length) &&
           find_setting(arena, word, SECTION_CLD);
}

// An unquoted path or text may hold any words, so it would swallow a title, a setting or a comment
// that was typed on its line by mistake.
static bool check_unquoted_value(struct arena *arena, const struct setting *setting,
                                 const char *value, struct error *error) {
    bool has_assignments =
        setting->offset == FIELD(model.shape) || setting->offset == FIELD(model.fill);
    for (const char *gap = value; (gap = strpbrk(gap, " \t"));) {
        gap += strspn(gap, " \t");
        if (starts_title_or_setting(arena, gap, has_assignments))
            return error_set(error, CLD_INVALID, "\"%s\" needs a line of its own", gap);
        if (strncmp(gap, "//", 2) == 0 || strncmp(gap, "/*", 2) == 0)
            return error_set(error, CLD_INVALID, "a comment starts with # or ;, unlike \"%s\"",
                             gap);
    }
    const char *stray = *value == '[' && setting->type == &text_value ? value : strchr(value, ';');
    if (!stray && setting->type == &path_value && *value && strchr(",#", strchr(value, '\0')[-1]))
        stray = strchr(value, '\0') - 1;
    return !stray ||
           error_set(
               error, CLD_INVALID,
               "%s has a \"%c\" in %s: leave it out, or put the value in quotes if it is meant",
               setting->name, *stray, value);
}

static bool apply_line(void *context, const struct ini_line *line, struct error *error) {
    struct config *config = context;
    struct section *section = find_section(config, line, error);
    if (!section || !line->name) return section;
    const struct setting *setting = find_setting(&config->arena, line->name, section->kind);
    if (!setting) return error_set(error, CLD_INVALID, "unknown setting \"%s\"", line->name);
    if (!(setting->sections & 1U << section->kind)) {
        int home = __builtin_ctz(setting->sections);
        return error_set(error, CLD_INVALID, "%s belongs under [%s%s], not under [%s]",
                         setting->name, section_words[home], home >= SECTION_USER ? " NAME" : "",
                         section_words[section->kind]);
    }
    if (section->seen & bit_of(setting))
        return error_set(error, CLD_INVALID, "%s is set twice", setting->name);
    section->seen |= bit_of(setting);
    if (!line->quoted && !check_unquoted_value(&config->arena, setting, line->value, error))
        return false;
    const char *value = setting->type == &path_value
                            ? path_expand(&config->arena, line->value, error)
                            : line->value;
    if (!value) return false;
    return setting->type->read(setting->type, &config->arena, value,
                               (char *)section + setting->offset) ||
           error_set(error, CLD_INVALID, "%s must be %s, not \"%s\"", setting->name,
                     setting->type->expected, line->value);
}

// A user or tenant has what [everyone] has, unless its own section says otherwise.
static bool complete_section(const struct config *config, struct section *section, const char *path,
                             struct error *error) {
    for (const struct setting *setting = settings; setting < settings + LENGTH(settings); setting++)
        if (setting->sections == IN_POLICIES && !(section->seen & bit_of(setting)))
            memcpy((char *)section + setting->offset,
                   (const char *)&config->everyone + setting->offset, setting->type->size);
    bool reachable = section->socket || section->token_file || section->certificate_name;
    const char *missing = section->kind == SECTION_TENANT && !reachable
                              ? "socket, a token_file or a certificate_name"
                          : section->kind == SECTION_MODEL && !section->model.path ? "path"
                                                                                   : NULL;
    return !missing ||
           error_set(error, CLD_INVALID, "%s, line %d: [%s %s] needs a %s", path, section->line,
                     section_words[section->kind], section->name, missing);
}

// Defaults

static const char *variable(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static const char *default_socket(struct config *config) {
    const char *socket = variable("CLD_SOCKET"), *runtime = variable("XDG_RUNTIME_DIR");
    if (socket && !names_tls(socket)) return socket;
    return arena_format(&config->arena, "%s/cld/cld.sock", runtime ? runtime : "/run");
}

static const char *default_cache_dir(struct config *config) {
    const char *caches = variable("XDG_CACHE_HOME");
    return caches ? arena_format(&config->arena, "%s/cld", caches)
                  : under_home(&config->arena, ".cache/cld");
}

// The default for host memory follows the machine's memory and not the daemon's control group,
// since the pages that a client shares count against the client's control group.
// Device memory stays LIMIT_AUTO, since each worker keeps a reserve of whatever its device has.
static void resolve_auto_limits(struct policy *policy) {
    const uint64_t defaults[RESOURCE_COUNT] = {
        [RESOURCE_CONNECTIONS] = 16384,
        [RESOURCE_HANDLES] = MIN(MAX(host_memory_capacity() >> 14, 1 << 14), 1 << 20),
        [RESOURCE_JOBS] = 1 << 17,
        [RESOURCE_HOST_MEMORY] = meminfo_machine() / 8 * 7,
        [RESOURCE_DEVICE_MEMORY] = LIMIT_AUTO};
    for (int resource = 0; resource < RESOURCE_COUNT; resource++)
        if (policy->limits[resource] == LIMIT_AUTO) policy->limits[resource] = defaults[resource];
}

bool config_init(struct config *config, const struct config_flags *flags, struct error *error) {
    *config = (struct config){.file = flags->file,
                              .cld = {.socket_mode = MODE_FROM_UMASK,
                                      .drain_us = DEFAULT_DRAIN_US,
                                      .workers = {.cache_bytes = DEFAULT_CACHE_BYTES,
                                                  .device_memory = UNLIMITED,
                                                  .keep_warm_us = DEFAULT_KEEP_WARM_US,
                                                  .weights_to_disk_us = DEFAULT_WEIGHTS_TO_DISK_US,
                                                  .hang_us = DEFAULT_HANG_US,
                                                  .job_time_us = DEFAULT_JOB_TIME_US,
                                                  .matmul = CLD_MATMUL_AUTO,
                                                  .busy_wait_us = BUSY_WAIT_AUTO}},
                              .everyone = {SECTION_EVERYONE, .policy = default_policy}};
    const struct group *group = getgrnam(KERNELS_GROUP);
    config->kernels_group = group ? group->gr_gid : (gid_t)-1;
    struct section *cld = &config->cld;
    cld->socket = default_socket(config);
    cld->workers.cache_dir = default_cache_dir(config);
    if (flags->file && !ini_file_read(flags->file, &config->arena, apply_line, config, error))
        return false;
    for (size_t i = 0; i < config->named.count; i++)
        if (!complete_section(config, &config->named.items[i], flags->file, error)) return false;
    resolve_auto_limits(&config->everyone.policy);
    for (size_t i = 0; i < config->named.count; i++)
        resolve_auto_limits(&config->named.items[i].policy);
    if (!credentials_read(config, error)) return false;
    // A shell leaves the tilde of --socket=~/cld.sock as it is.
    if (flags->socket) cld->socket = path_expand_tilde(&config->arena, flags->socket, error);
    if (flags->cache_dir)
        cld->workers.cache_dir = path_expand_tilde(&config->arena, flags->cache_dir, error);
    if (error->status) return false;
    if (names_tls(cld->socket))
        return error_set(error, CLD_INVALID, "the socket is a path; for %s, set listen under [cld]",
                         cld->socket);
    return cld->workers.cache_dir ||
           error_set(error, CLD_INVALID, "there is no home folder for the cache: give --cache-dir");
}

void config_deinit(struct config *config) { arena_deinit(&config->arena); }
