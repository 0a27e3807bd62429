// What ONNX Runtime finds when the library is registered. Nothing here needs a daemon.
#include "cld.h"
#include "client/onnxruntime/provider.h"

// ONNX Runtime fixes these functions' parameters, and calls even those that have nothing to do.
#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters)

static const char *get_name(const OrtEpFactory *factory) { return PROVIDER_NAME; }

static const char *get_vendor(const OrtEpFactory *factory) { return "cld"; }

static uint32_t get_vendor_id(const OrtEpFactory *factory) { return 0; }

static const char *get_version(const OrtEpFactory *factory) { return CLD_RELEASE; }

// A session's tensors stay in host memory whichever device the daemon uses, so to ONNX Runtime the
// provider belongs to the CPU.
static OrtStatus *get_devices(OrtEpFactory *factory, const OrtHardwareDevice *const *hardware,
                              size_t hardware_count, OrtEpDevice **devices, size_t most,
                              size_t *count) {
    *count = 0;
    for (size_t i = 0; i < hardware_count && most; i++) {
        if (ort->HardwareDevice_Type(hardware[i]) != OrtHardwareDeviceType_CPU) continue;
        OrtStatus *status = ort_plugins->CreateEpDevice(factory, hardware[i], NULL, NULL, devices);
        *count = !status;
        return status;
    }
    return NULL;
}

static OrtStatus *create_provider(OrtEpFactory *factory, const OrtHardwareDevice *const *hardware,
                                  const OrtKeyValuePairs *const *metadata, size_t hardware_count,
                                  const OrtSessionOptions *options, const OrtLogger *logger,
                                  OrtEp **provider) {
    return provider_new(options, provider);
}

static void release_provider(OrtEpFactory *factory, OrtEp *provider) { provider_free(provider); }

static OrtStatus *create_allocator(OrtEpFactory *factory, const OrtMemoryInfo *memory,
                                   const OrtKeyValuePairs *options, OrtAllocator **allocator) {
    *allocator = NULL;
    return NULL;
}

static void release_allocator(OrtEpFactory *factory, OrtAllocator *allocator) {}

static OrtStatus *create_data_transfer(OrtEpFactory *factory, OrtDataTransferImpl **transfer) {
    *transfer = NULL;
    return NULL;
}

static bool has_streams(const OrtEpFactory *factory) { return false; }

static OrtEpFactory the_factory = {.ort_version_supported = API_VERSION,
                                   .GetName = get_name,
                                   .GetVendor = get_vendor,
                                   .GetVendorId = get_vendor_id,
                                   .GetVersion = get_version,
                                   .GetSupportedDevices = get_devices,
                                   .CreateEp = create_provider,
                                   .ReleaseEp = release_provider,
                                   .CreateAllocator = create_allocator,
                                   .ReleaseAllocator = release_allocator,
                                   .CreateDataTransfer = create_data_transfer,
                                   .IsStreamAware = has_streams};

CLD_API typeof(*(CreateEpApiFactoriesFn)0) CreateEpFactories;
CLD_API typeof(*(ReleaseEpApiFactoryFn)0) ReleaseEpFactory;

OrtStatus *CreateEpFactories(const char *registered_name, const OrtApiBase *base,
                             const OrtLogger *logger, OrtEpFactory **factories, size_t most,
                             size_t *count) {
    OrtStatus *status = runtime_init(base);
    *count = !status && most;
    if (*count) factories[0] = &the_factory;
    return status;
}

OrtStatus *ReleaseEpFactory(OrtEpFactory *factory) { return NULL; }

// NOLINTEND(misc-unused-parameters)
