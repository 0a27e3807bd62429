// A template is a hand-written kernel for matrix products, into which the elementwise work that
// follows the product is fused as its epilogue. Convolutions and attention are products too.
//
// To add a template, write its kernel in kernels/, define its `struct kernel_template` in the
// subfolder of the same name here, and give it a row in template_table.c. The passes, the tuner and
// the self-test know templates only through that table.
#pragma once

#include "daemon/compiler/codegen/writer.h"
#include "daemon/compiler/ir/product.h"

enum device_class { ANY_DEVICE, CPU_ONLY, GPU_ONLY };
// Whether a template takes int8 products (see ir/product.h), the others, or both.
enum operand_class { ORDINARY_OPERANDS, INT8_OPERANDS, ANY_OPERANDS };

// How a template arranges its right operand, for the interpreter to read it in the template's
// place.
enum right_operand {
    RIGHT_UNKNOWN,    // The interpreter cannot stand in for this template.
    RIGHT_AS_GIVEN,   // [depth, columns]
    RIGHT_TRANSPOSED, // [columns, depth]
    RIGHT_IN_PANELS,  // As a PACK with a panel leaves it.
    // In panels too, but each column has a word of neighbouring 8-bit codes: as many as 32 bits
    // hold of the left operand's.
    RIGHT_IN_WORDS,
    RIGHT_IN_TRIPLES, // See kernels/common/triples.cl.
};

enum { ROW_TEAM = 16 }; // See suits_prologue.

// A small graph that is planned with the template. Its result is f32.
struct test_problem {
    tensor (*build)(struct graph *graph, cld_type type);
    cld_type type;                     // Of its inputs.
    struct recurrence_form recurrence; // In place of `build`: see recurrence_problem.
};

struct kernel_template {
    const char *name; // In plans, in the log, and in the keys of the tuner's choices.
    const char *file; // Below kernels/. NULL for a library, which can take no epilogue.

    // What it needs of a device.
    struct {
        enum device_class device;
        feature_set features;
        int group_size;
    } needs;

    enum operand_class operands;
    // Which products it takes, among those of its forms and operands. NULL: all of them.
    bool (*matches)(tensor product, const struct compile_options *options);
    // Whether a product that it matches is large enough to gain. NULL: always. The self-test, whose
    // problems are small, does not ask.
    bool (*is_large_enough)(const struct node *product, const struct target *target);
    // It takes ATTENTION, and no MATMUL. See fused_attention.h.
    bool fuses_attention;
    // Beyond this depth a work-group takes too long, or its sums lose too many digits.
    int64_t deepest;
    // If it can compute the gradient of a convolution's filters, the number of channels that it
    // then reads at once. With 0 it is given an ordinary convolution of copies instead.
    int filter_gradient_channels;

    // Its sizes of tile, among which the tuner chooses, and their costs. NULL if it has one size.
    const struct tiling *tiling;
    // It multiplies 16-bit operands on matrix units, at about ten times the usual rate.
    bool on_tensor_cores;
    // It takes f32 operands as f16 where the precision allows that, with no tensor cores.
    bool narrows;
    // It hands its sums to the epilogue one at a time, never as vectors.
    bool scalar_epilogue;
    // Its LANES may be twice the device's, if its columns are a multiple of that. The two halves of
    // a slow epilogue then overlap, where one vector would wait for each of its own steps.
    bool pairs_vectors;

    // Its epilogue can read two columns' sums at once. See kernels/gpu/pairs.cl.
    bool pairs_columns;

    // It can compute the only row of its left operand (see kernels/gpu/prologue.cl). Each
    // work-group repeats that work, so it pays up to this many weights for each compute unit.
    int64_t prologue_weights;
    // It can compute any rows of its left operand, if that takes only elementwise work. With
    // HAS_PROLOGUE, it calls the function that codegen/expression.h describes as BY_OPERAND.
    bool has_pointwise_prologue;
    // Whether it should compute those rows, for a product that is arranged. If it accepts a group
    // that reduces, it gets PROLOGUE_REDUCES, and BY_PROLOGUE for teams of ROW_TEAM work-items.
    // NULL: for any elementwise work.
    bool (*suits_prologue)(const struct node *product, const struct group *producer,
                           const struct target *target);
    // A template that reads the operands as this one arranges them, and takes the product over
    // if it has a prologue that suits it. May be NULL.
    const struct kernel_template *prologue_taker;

    // Brings the product's operands to the type and layout that the kernel reads. See packing.h.
    // NULL if the kernel reads any.
    void (*arrange)(tensor product, const struct compile_options *options);
    enum right_operand right_operand; // As `arrange` leaves it.
    // Defines the kernel's own macros and arguments, sets the number and size of its work-groups,
    // and adds to its cost whatever it does beyond the product's flops. See product_launch.c for
    // what is defined already.
    void (*launch)(struct writer *writer, const struct node *product);

    // Its self-test for each form of product. It takes no form for which it has none.
    struct test_problem tests[FORM_COUNT];
};

// In order of preference.
extern const struct kernel_template *const templates[];
extern const size_t template_count;

// Whether the device has all that the template needs.
bool template_is_available(const struct kernel_template *kernel, const struct target *target);
// Whether the template is available, matches the product and is not rejected.
bool template_takes(const struct kernel_template *kernel, tensor product,
                    const struct compile_options *options);
// The first template that takes the product. If there is none, this gives NULL for ATTENTION, and
// otherwise fails the graph.
const struct kernel_template *find_template(tensor product, const struct compile_options *options);

// Gives the product this template and a tile, and arranges its operands. The product may become a
// sum of shallower products, or go to CLBlast if the tuner found that faster.
void assign_template(tensor product, const struct kernel_template *kernel,
                     const struct compile_options *options);

// Adds the launch of a group that holds a product, or whose result is one, to the plan.
void write_product(struct planner *planner, const struct group *group);
