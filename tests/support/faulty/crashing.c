// A driver that ends whoever loads it.
#include <signal.h>

__attribute__((constructor)) static void crash(void) { raise(SIGKILL); }
