// ONNX Runtime's API, which the library receives when it is registered.
#pragma once

#include <onnxruntime_c_api.h>

#define PROVIDER_NAME "CldExecutionProvider"

enum { API_VERSION = 23 }; // That of release 1.23. No later call is used.

extern const OrtApi *ort;
extern const OrtEpApi *ort_plugins;

// Sets the two pointers. The status is an error for a release before 1.23.
OrtStatus *runtime_init(const OrtApiBase *base);

// Whether a fused node receives the values that the subgraphs of its nodes capture.
bool runtime_passes_captures(void);
// Whether nodes can be fused in more than one graph of a model. Older releases give the fused nodes
// of different graphs the same names, and then fail.
bool runtime_fuses_in_subgraphs(void);
// Whether a graph can have both fused nodes and nodes on the CPU. Release 1.23.0 puts copies
// between them, for which it has no kernel.
bool runtime_mixes_with_cpu(void);

// An error for ONNX Runtime. Its message begins with "cld: ".
OrtStatus *runtime_error(OrtErrorCode code, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
