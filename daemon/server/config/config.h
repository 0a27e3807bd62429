// The daemon's settings, by section, as config_reader.h leaves them.
#pragma once

#include <sys/types.h>

#include "cld.h"
#include "daemon/base/allocate.h"
#include "daemon/base/digest.h"
#include "daemon/base/settings.h"
#include "daemon/server/config/limits.h"

// What a quota counts.
enum quota_resource {
    RESOURCE_CONNECTIONS,
    RESOURCE_HANDLES,
    RESOURCE_JOBS,
    RESOURCE_HOST_MEMORY,
    RESOURCE_DEVICE_MEMORY, // The quota holds for each device, whose worker enforces it.
    RESOURCE_COUNT
};

#define KERNELS_GROUP "cld-kernels"
enum permission { PERMISSION_AUTO, PERMISSION_YES, PERMISSION_NO };

// What a user or a tenant may have.
struct policy {
    uint64_t limits[RESOURCE_COUNT]; // Only the limit of device memory can be LIMIT_AUTO.
    uint32_t weight;
    int32_t highest_priority;
    int32_t own_kernels; // An enum permission.
};

// No quota, and every priority.
extern const struct policy unlimited_policy;

enum section_kind { SECTION_CLD, SECTION_EVERYONE, SECTION_USER, SECTION_TENANT, SECTION_MODEL };

enum { MODE_FROM_UMASK = -1 };

// One [section] of the file. The table in config_reader.c says which kind uses which fields.
struct section {
    enum section_kind kind;
    const char *name;
    int line;
    uint64_t seen; // A bit for each setting that the file has given.

    const char *socket;
    int32_t socket_mode;
    uint64_t drain_us;
    const char *exclude_devices;
    struct worker_settings workers; // What all workers have in common.
    const char *listen, *certificate, *key, *client_authority;
    uid_t uid;
    const char *token_file, *certificate_name;
    struct digest token; // The digest of the token in token_file.
    struct policy policy;
    struct model_settings {
        const char *path, *devices, *shape, *pad, *fill;
        int32_t precision, batching;
    } model;
};

struct config {
    struct arena arena;
    const char *file;    // NULL if no file was read.
    gid_t kernels_group; // The id of KERNELS_GROUP, or -1 if there is no such group.
    struct section cld, everyone;
    LIST(struct section) named; // Users, tenants and models.
};

const struct policy *config_user_policy(const struct config *config, uid_t uid);
// NULL if there is no such tenant.
const struct policy *config_tenant_policy(const struct config *config, const char *name);
