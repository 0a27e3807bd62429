// Publish and Unpublish, which clients/names.c carries out.
#pragma once

#include "daemon/server/requests/handler.h"

serve_function serve_publish, serve_unpublish;
