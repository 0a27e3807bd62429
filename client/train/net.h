// A net: a graph whose variables are inputs, and whose updates are outputs that overwrite them.
// Like a graph it ignores every call after its first error, so layers need no check between lines.
#pragma once

#include "client/train/model.h"

// A variable as one net sees it.
struct use {
    const cld_variable_info *variable;
    cld_value value, update; // `update` is CLD_NONE unless the net assigns the variable.
};

struct cld_net {
    cld_model *model;
    cld_graph *graph;
    cld_program *program;
    bool training;
    cld_type compute_type;
    bool narrows_images;
    struct use *uses;
    size_t use_count;
    int64_t draws; // How many nodes have drawn random numbers so far.
};

// Fails the graph with CLD_INVALID, and returns CLD_NONE.
cld_value graph_refuse(cld_graph *graph, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
// Whether more can be added. Adding to a loaded net is an error.
bool net_is_open(cld_net *net);
// NULL unless the net has used that variable. The pointer is valid until the net uses another
// variable.
struct use *net_find(cld_net *net, const char *name);
// The value of a variable that the model has.
cld_value net_use(cld_net *net, const cld_variable_info *variable);

enum { MAX_NAME = 512 };

struct name {
    char text[MAX_NAME];
};

// Spells "owner.part", and fails the net if that name is too long.
struct name part_name(cld_net *net, const char *owner, const char *part);

// A node with one output, under a name that messages can use.
cld_value named_op(cld_graph *graph, const char *op, const char *name, size_t count,
                   const cld_value *inputs);
#define NAMED_OP(graph, op, name, ...)                                                             \
    named_op(graph, op, name, CLD_COUNT(cld_value, __VA_ARGS__), CLD_ARRAY(cld_value, __VA_ARGS__))
// Sets an attribute of the latest node, whose result it passes on.
cld_value with_int(cld_graph *graph, cld_value result, const char *name, int64_t value);
cld_value i64_scalar(cld_graph *graph, int64_t value);
// An operator of the domain `cld`.
#define OWN_OPERATOR(name) CLD_SIZED(cld_operator, .opset = 1, .op = (name), .domain = "cld")
