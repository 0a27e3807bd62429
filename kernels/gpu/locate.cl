// Tells where a buffer lies in the device's address space. See daemon/device/addresses.h.
kernel void run(global uchar *buffer, global ulong *address) { *address = (ulong)(size_t)buffer; }
