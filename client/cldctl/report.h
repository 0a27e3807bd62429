#pragma once

#include "cld.h"

// NULL after a complaint.
cld_report *report_fetch(cld_client *client);
