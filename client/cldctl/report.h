#pragma once

#include "cld.h"

// Asks for the daemon's report. NULL after printing an error.
cld_report *report_fetch(cld_client *client);
