#include "client/onnxruntime/runtime.h"

#include <stdarg.h>
#include <stdio.h>

const OrtApi *ort;
const OrtEpApi *ort_plugins;

static const char *release;

OrtStatus *runtime_init(const OrtApiBase *base) {
    release = base->GetVersionString();
    ort = base->GetApi(API_VERSION);
    if (ort) {
        ort_plugins = ort->GetEpApi();
        return NULL;
    }
    ort = base->GetApi(1);
    return runtime_error(ORT_FAIL, "the provider needs ONNX Runtime 1.23 or later, not %s",
                         release);
}

bool runtime_passes_captures(void) { return strverscmp(release, "1.27") >= 0; }

bool runtime_fuses_in_subgraphs(void) { return strverscmp(release, "1.24.4") >= 0; }

bool runtime_mixes_with_cpu(void) { return strverscmp(release, "1.23.1") >= 0; }

OrtStatus *runtime_error(OrtErrorCode code, const char *format, ...) {
    char message[2048] = "cld: ";
    size_t used = strlen(message);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message + used, sizeof message - used, format, arguments);
    va_end(arguments);
    return ort->CreateStatus(code, message);
}
