// Submit, Cancel and Signal: the requests about jobs, which clients/submissions.c carries out.
#pragma once

#include "daemon/server/requests/handler.h"

serve_function serve_submit, serve_cancel, serve_signal;
fail_function fail_submit;
