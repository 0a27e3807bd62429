// For templates whose epilogue may be paired: see `pairs_columns` in templates/template.h.
//
// With PAIRED, `compute` takes one more argument after a column's sum: that of its partner, the
// column PAIR away in the same run of 2 * PAIR. With HALVED too, it makes one value of each pair,
// and is called only for the first column.
#ifndef PAIR
#define PAIR 8
#ifdef PAIRED
#define AND_PARTNER(sum) , sum
#else
#define PAIRED 0
#define HALVED 0
#define AND_PARTNER(sum)
#endif

// Column number j among those for which `compute` is called.
#define NTH_COMPUTED(j) (HALVED ? (j) + ((j) & -PAIR) : (j))
#endif
