// The event feed's process: publishes the server's events on a nanomsg PUB socket.
#pragma once

// Takes ownership of `link`, the socket to the server, and returns the exit status.
int feed_main(int link, const char *address);
