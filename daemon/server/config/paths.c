#include "daemon/server/config/paths.h"

#include <ctype.h>
#include <limits.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <uv.h>

#include "proto/tcp.h"

static const char *own_home(struct arena *arena) {
    char home[PATH_MAX];
    size_t size = sizeof home;
    return uv_os_homedir(home, &size) == 0 && *home ? arena_format(arena, "%s", home) : NULL;
}

const char *under_home(struct arena *arena, const char *rest) {
    const char *home = own_home(arena);
    return home ? arena_format(arena, "%s/%s", home, rest) : NULL;
}

const char *path_expand_tilde(struct arena *arena, const char *path, struct error *error) {
    if (*path != '~') return path;
    int length = (int)strcspn(path + 1, "/");
    const char *name = arena_format(arena, "%.*s", length, path + 1);
    const struct passwd *user = length ? getpwnam(name) : NULL;
    const char *home = !length ? own_home(arena) : user ? user->pw_dir : NULL;
    if (home) return arena_format(arena, "%s%s", home, path + 1 + length);
    error_set(error, CLD_INVALID, "there is no home folder for ~%s", name);
    return NULL;
}

// `rest` points just after a "$". Returns that variable's value, and moves `rest` past its name.
static const char *take_variable(struct arena *arena, const char **rest, struct error *error) {
    if (**rest == '$') return ++*rest, "$";
    bool braced = **rest == '{';
    const char *start = *rest + braced, *end = start;
    while (isalnum((unsigned char)*end) || *end == '_') end++;
    const char *name = arena_format(arena, "%.*s", (int)(end - start), start);
    const char *value = strcmp(name, "HOME") == 0 ? own_home(arena) : getenv(name);
    if (!*name || (braced && *end != '}'))
        error_set(error, CLD_INVALID, "a \"$\" starts $NAME or ${NAME}, and $$ is the sign itself");
    else if (!value || !*value)
        error_set(error, CLD_INVALID, "$%s is not set in the daemon's environment", name);
    else *rest = end + braced;
    return error->status ? NULL : value;
}

static const char *foreign_notation(const char *path) {
    const char *specifier = strstr(path, "/%");
    if (strchr(path, '\\'))
        return "a backslash: part folders with /, and write spaces and all else as they are";
    if (*path == '%' || (specifier && isalpha((unsigned char)specifier[2])))
        return "a % specifier: write a variable as $NAME";
    if (*path == '<' || *path == '{' || *path == '[')
        return "brackets around a placeholder or list";
    size_t scheme = strspn(path, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ");
    return scheme && strncmp(path + scheme, ":/", 2) == 0 && !names_tls(path)
               ? "a scheme or a drive: give a plain path on this machine"
               : NULL;
}

const char *path_expand(struct arena *arena, const char *path, struct error *error) {
    const char *notation = foreign_notation(path), *expanded = "";
    if (notation) error_set(error, CLD_INVALID, "the path %s has %s", path, notation);
    for (const char *sign; !error->status && (sign = strchr(path, '$'));) {
        const char *start = path;
        path = sign + 1;
        const char *value = take_variable(arena, &path, error);
        if (value)
            expanded = arena_format(arena, "%s%.*s%s", expanded, (int)(sign - start), start, value);
    }
    return error->status
               ? NULL
               : path_expand_tilde(arena, arena_format(arena, "%s%s", expanded, path), error);
}
