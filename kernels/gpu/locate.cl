// Tells where a buffer lies in the device's address space. See daemon/device/addresses.h.
// `start` is 0, except in the test that reaches `answer` by its address.
kernel void run(global uchar *buffer, global ulong *answer, ulong start) {
    answer[start] = (ulong)(size_t)buffer + start;
}
