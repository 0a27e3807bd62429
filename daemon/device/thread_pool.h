// Runs lists of direct calls on all of a CPU's cores.
//
// PoCL's own threads sleep between launches, and each launch costs them tens of microseconds. The
// threads here meet at the end of each call by spinning, and sleep only if that takes long.
#pragma once

#include "daemon/device/device.h"

struct thread_pool;
struct call_list;

// `size` counts a thread that runs a list, so one thread fewer is started.
struct thread_pool *thread_pool_new(size_t size);
void thread_pool_free(struct thread_pool *pool);

struct call_list *call_list_new(struct thread_pool *pool);
// Copies the call and its arguments. False if the list is full.
bool call_list_add(struct call_list *list, const struct direct_call *call);
// Takes the list, and runs its calls in order on this thread, with the pool's help.
void call_list_run(struct call_list *taken);
// For a list that will not be run.
void call_list_free(struct call_list *list);
