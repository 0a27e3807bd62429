// The daemon's devices, and the choice among them.
#pragma once

#include "cld.pb-c.h"
#include "client/lib/error.h"

struct devices {
    const char *selector; // The client's preference, or "".
    bool required;

    const cld_device *all;
    size_t count;
    const cld_device *own; // NULL if the daemon has none.
    int64_t busy_wait_ns;  // What the daemon advises for that one.
    const char *warning;
    const char *release; // The daemon's.
    ProtobufCBinaryData instance;
};

// Takes the devices of a daemon that has just answered, and chooses the client's own.
bool devices_update(cld_client *client, const Cld__Welcome *welcome, struct error *error);
// The device that `selector` names, or for NULL the client's own.
const cld_device *devices_select(const struct devices *devices, const char *selector,
                                 struct error *error);
// A bit for each device that one of these selectors, parted by commas, matches. 0 if one misses.
enum { MAX_PLACES = 64 };
uint64_t devices_select_all(const struct devices *devices, const char *selectors,
                            struct error *error);
// NULL past the last.
const cld_device *devices_at(const struct devices *devices, uint32_t index);
// A device of an earlier daemon as the present one numbers it, or NULL.
const cld_device *devices_recognise(const struct devices *devices, const cld_device *earlier);
