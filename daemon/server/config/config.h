// The daemon's settings. Flags come first, then the configuration file, then the defaults.
#pragma once

#include <sys/types.h>

#include "daemon/base/allocate.h"
#include "daemon/base/digest.h"
#include "daemon/base/error.h"
#include "daemon/base/settings.h"
#include "daemon/server/config/setting_types.h"

enum resource {
    RESOURCE_CONNECTIONS,
    RESOURCE_HANDLES,
    RESOURCE_JOBS,
    RESOURCE_HOST_MEMORY,
    RESOURCE_DEVICE_MEMORY, // On each device. Its worker keeps the count.
    RESOURCE_COUNT
};

#define KERNELS_GROUP "cld-kernels"
enum permission { PERMISSION_AUTO, PERMISSION_YES, PERMISSION_NO };

// What a user or a tenant may have.
struct policy {
    uint64_t limits[RESOURCE_COUNT]; // Only that of device memory can be LIMIT_AUTO.
    uint32_t weight;
    int32_t highest_priority;
    int32_t own_kernels; // An enum permission.
};

extern const struct policy open_policy;

enum section_kind { SECTION_CLD, SECTION_EVERYONE, SECTION_USER, SECTION_TENANT, SECTION_MODEL };

enum { MODE_FROM_UMASK = -1 };

// Each kind uses some of the fields.
struct section {
    enum section_kind kind;
    const char *name;
    int line;
    uint64_t seen; // A bit for each setting.

    const char *socket;
    int32_t socket_mode;
    uint64_t drain_us;
    const char *exclude_devices;
    struct worker_settings workers; // For every worker, less the device.
    const char *listen, *certificate, *key, *client_authority;
    uid_t uid;
    const char *token_file, *certificate_name;
    struct digest token; // Of what is in token_file.
    struct policy policy;
    struct model_settings {
        const char *path, *devices, *shape, *pad, *fill;
        int32_t precision, batching;
    } model;
};

struct config {
    struct arena arena;
    const char *file;    // Or NULL.
    gid_t kernels_group; // -1 if there is none.
    struct section cld, everyone;
    LIST(struct section) named; // Users, tenants and models.
};

// NULL where a flag was not given.
struct config_flags {
    const char *socket, *cache_dir, *file;
};

// Needs config_deinit even if it fails.
bool config_init(struct config *config, const struct config_flags *flags, struct error *error);
void config_deinit(struct config *config);

const struct policy *config_user_policy(const struct config *config, uid_t uid);
// NULL if there is no such tenant.
const struct policy *config_tenant_policy(const struct config *config, const char *name);
