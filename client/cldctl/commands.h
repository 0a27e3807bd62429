// The commands. Each gets a connected client, and returns false after it has printed an error.
#pragma once

#include "client/cldctl/options.h"

bool command_bench(cld_client *client, const struct options *options);
bool command_devices(cld_client *client, const struct options *options);
// command_doctor also gets a client that could not connect.
bool command_doctor(cld_client *client, const struct options *options);
// What `doctor --full` does once it is connected.
bool report_devices(cld_client *client);
bool command_events(cld_client *client, const struct options *options);
bool command_explain(cld_client *client, const struct options *options);
bool command_inspect(cld_client *client, const struct options *options);
bool command_kernel(cld_client *client, const struct options *options);
bool command_list(cld_client *client, const struct options *options);
bool command_load(cld_client *client, const struct options *options);
bool command_metrics(cld_client *client, const struct options *options);
bool command_profile(cld_client *client, const struct options *options);
bool command_quotas(cld_client *client, const struct options *options);
bool command_run(cld_client *client, const struct options *options);
bool command_status(cld_client *client, const struct options *options);
bool command_top(cld_client *client, const struct options *options);
bool command_unload(cld_client *client, const struct options *options);
