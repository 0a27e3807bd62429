// Reports have no handles: the daemon answers queries in the order asked.
#pragma once

#include "cld.pb-c.h"
#include "client/lib/error.h"

bool report_take_answer(cld_client *client, Cld__Report **answer);
// Fails the reports that a lost connection will never bring.
void reports_abandon(cld_client *client);
