// Usage: example LIBRARY MODEL NUMBER...
//
// Registers cld's execution provider with ONNX Runtime, and runs a model whose input "x" and output
// "y" are vectors of floats. LIBRARY is the path of libonnxruntime_ep_cld.so. This is C and C++.
#include <onnxruntime_c_api.h>
#include <stdio.h>

#define PROVIDER "CldExecutionProvider"

static const OrtApi *ort;

static void check(OrtStatus *status) {
    if (!status) return;
    fprintf(stderr, "%s\n", ort->GetErrorMessage(status));
    exit(1);
}

// All that a program adds in order to use cld.
static void put_cld_first(OrtEnv *environment, OrtSessionOptions *options, const char *library) {
    const OrtEpDevice *const *devices;
    size_t count;
    const char *keys[] = {"priority"}, *values[] = {"low"};
    check(ort->RegisterExecutionProviderLibrary(environment, PROVIDER, library));
    check(ort->GetEpDevices(environment, &devices, &count));
    for (size_t i = 0; i < count; i++)
        if (strcmp(ort->EpDevice_EpName(devices[i]), PROVIDER) == 0)
            check(ort->SessionOptionsAppendExecutionProvider_V2(options, environment, &devices[i],
                                                                1, keys, values, 1));
}

static void run(OrtSession *session, int64_t count, char **numbers) {
    OrtAllocator *allocator;
    OrtValue *x, *y = NULL;
    float *elements;
    check(ort->GetAllocatorWithDefaultOptions(&allocator));
    check(
        ort->CreateTensorAsOrtValue(allocator, &count, 1, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &x));
    check(ort->GetTensorMutableData(x, (void **)&elements));
    for (int64_t i = 0; i < count; i++) elements[i] = strtof(numbers[i], NULL);

    const char *input = "x", *output = "y";
    size_t bytes;
    check(ort->Run(session, NULL, &input, (const OrtValue *const *)&x, 1, &output, 1, &y));
    check(ort->GetTensorMutableData(y, (void **)&elements));
    check(ort->GetTensorSizeInBytes(y, &bytes));
    for (size_t i = 0; i < bytes / sizeof(float); i++) printf("%g\n", elements[i]);
    ort->ReleaseValue(y);
    ort->ReleaseValue(x);
}

int main(int count, char **arguments) {
    if (count < 4) {
        fprintf(stderr, "Usage: %s LIBRARY MODEL NUMBER...\n", arguments[0]);
        return 2;
    }
    ort = OrtGetApiBase()->GetApi(23);
    if (!ort) return 1; // ONNX Runtime has said that it is too old.

    OrtEnv *environment;
    OrtSessionOptions *options;
    OrtSession *session;
    check(ort->CreateEnv(ORT_LOGGING_LEVEL_ERROR, "example", &environment));
    check(ort->CreateSessionOptions(&options));
    put_cld_first(environment, options, arguments[1]);
    check(ort->CreateSession(environment, arguments[2], options, &session));
    run(session, count - 3, arguments + 3);
    ort->ReleaseSession(session);
    ort->ReleaseSessionOptions(options);
    ort->ReleaseEnv(environment);
    return 0;
}
