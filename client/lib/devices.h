// The daemon's devices, and the choice among them.
#pragma once

#include "cld.pb-c.h"
#include "client/lib/error.h"

struct devices {
    const char *selector; // The client's preference, or "".
    bool required;

    const cld_device *all;
    size_t count;
    const cld_device *own; // The client's default device. NULL if the daemon has no device.
    int64_t busy_wait_ns;  // How long the daemon advises to poll for a reply from `own`.
    const char *warning;
    const char *release; // The daemon's release.
    ProtobufCBinaryData instance;
};

// Takes the devices of a daemon that has just answered, and chooses the client's own.
bool devices_update(cld_client *client, const Cld__Welcome *welcome, struct error *error);
// The device that `selector` names, or for NULL the client's own.
const cld_device *devices_select(const struct devices *devices, const char *selector,
                                 struct error *error);
enum { MAX_DEVICES = 64 };
// A bit for each device that one of the comma-separated selectors matches. 0 if a selector matches
// no device.
uint64_t devices_select_all(const struct devices *devices, const char *selectors,
                            struct error *error);
// NULL past the last device.
const cld_device *devices_at(const struct devices *devices, uint32_t index);
// Finds a device from before a restart among the present daemon's devices, or gives NULL.
const cld_device *devices_recognise(const struct devices *devices, const cld_device *earlier);
