// cldctl doctor --full: whether each device is right, and how fast. The report is for showing to
// others, so it names no user, host or path, and no device's UUID. The messages of errors can, so
// they go to standard error.
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "client/cldctl/commands.h"
#include "client/cldctl/print.h"
#include "client/cldctl/workloads.h"

enum { CHECKED_ELEMENTS = 1000, MOST_RUNS = 100, TIMING_NS = 200 * 1000 * 1000 };
enum { POLL_US = 20 * 1000, MOST_POLLS = 1000 };

// One workload on one device, with its data there.
struct trial {
    const struct workload *workload;
    cld_client *client;
    const cld_device *device;
    cld_program *program;
    float *elements[MOST_OPERANDS];
    cld_binding operands[MOST_OPERANDS];
    cld_tensor *tensors[MOST_OPERANDS], *result;
    size_t operand_count;
};

static float *random_elements(const int64_t *dims, unsigned seed) {
    size_t count = 1;
    for (int i = 0; i < OPERAND_RANK; i++) count *= (size_t)dims[i];
    float *elements = allocate(count, sizeof *elements);
    for (size_t i = 0; i < count; i++) elements[i] = (float)(2.0 * rand_r(&seed) / RAND_MAX - 1);
    return elements;
}

static void trial_init(struct trial *trial, int32_t precision) {
    static const char *const names[MOST_OPERANDS] = {"a", "b", "c"};
    cld_client *client = trial->client;
    char device[SHORT_TEXT];
    snprintf(device, sizeof device, "%d", trial->device->index);
    cld_graph *graph = cld_graph_new(client);
    cld_value inputs[MOST_OPERANDS];
    for (size_t i = 0; i < MOST_OPERANDS && trial->workload->shapes[i][0]; i++) {
        const int64_t *dims = trial->workload->shapes[i];
        cld_shape shape = CLD_SHAPE(dims[0], dims[1], dims[2], dims[3]);
        inputs[i] = cld_input(graph, names[i], CLD_F32, shape);
        trial->elements[i] = random_elements(dims, (unsigned)i + 1);
        trial->tensors[i] =
            cld_tensor_new(client, CLD_F32, shape, CLD_TENSOR_OPTIONS(.device = device));
        cld_job_free(
            cld_write(trial->tensors[i], CLD_HOST(CLD_F32, shape, trial->elements[i]), NULL));
        trial->operands[trial->operand_count++] =
            (cld_binding){names[i], CLD_TENSOR(trial->tensors[i])};
    }
    cld_output(graph, "y", trial->workload->build(graph, inputs));
    trial->program = cld_load(graph, CLD_LOAD_OPTIONS(.device = device, .precision = precision));
    trial->result = cld_tensor_new(client, CLD_F32, CLD_SHAPE(1),
                                   CLD_TENSOR_OPTIONS(.device = device, .resizable = true));
    cld_graph_free(graph);
}

static void trial_deinit(struct trial *trial) {
    for (size_t i = 0; i < trial->operand_count; i++) {
        cld_tensor_free(trial->tensors[i]);
        free(trial->elements[i]);
    }
    cld_tensor_free(trial->result);
    cld_program_free(trial->program);
}

// The largest difference from the host in some elements, as a fraction of the largest of them.
static double relative_error(const struct trial *trial, const cld_result *result) {
    double worst = 0, largest = 0;
    unsigned seed = 0;
    for (int n = 0; n < CHECKED_ELEMENTS; n++) {
        size_t index = rand_r(&seed) % (result->bytes / sizeof(float));
        double right =
            trial->workload->answer((const float *const *)trial->elements, (int64_t)index);
        double difference = fabs(((const float *)result->data)[index] - right);
        worst = fmax(worst, isnan(difference) ? INFINITY : difference);
        largest = fmax(largest, fabs(right));
    }
    return worst / largest;
}

// Waits until the worker has nothing left to time or to compile. False if that takes too long.
static bool await_worker(const struct trial *trial) {
    for (int poll = 0; poll < MOST_POLLS; poll++, usleep(POLL_US)) {
        cld_report *report = cld_report_new(trial->client);
        const cld_worker_info *worker = cld_report_worker(report, (size_t)trial->device->index);
        bool is_busy = worker && (worker->unmeasured || worker->provisional);
        cld_report_free(report);
        if (!is_busy) return true;
    }
    return false;
}

struct verdict {
    cld_status status;
    double error; // The largest of any run.
    bool is_tuned;
};

// The first run has the default kernel, and starts the tuner, which also self-tests a GPU's matrix
// instructions. The second has the plan rebuilt with the tuner's choice, and the third uses it.
static struct verdict check_runs(const struct trial *trial) {
    int runs = trial->device->kind == CLD_DEVICE_CPU ? 1 : 3; // A CPU is not tuned.
    struct verdict verdict = {CLD_OK, .is_tuned = true};
    for (int run = 0; run < runs && verdict.status == CLD_OK; run++) {
        if (run) verdict.is_tuned = verdict.is_tuned && await_worker(trial);
        cld_job *job = cld_run(trial->program, cld_bind(trial->operand_count, trial->operands));
        const cld_result *result = cld_job_output(job, NULL);
        verdict.error = fmax(verdict.error, result ? relative_error(trial, result) : INFINITY);
        verdict.status = cld_wait(job, 0);
        if (!result) complain("%s", cld_job_error(job));
        cld_job_free(job);
    }
    return verdict;
}

// The shortest time from a job's start to its end. Infinite if a job fails.
static double best_seconds(const struct trial *trial) {
    uint64_t best = UINT64_MAX, total = 0;
    for (int run = 0; run < MOST_RUNS && total < TIMING_NS; run++) {
        cld_job *job =
            cld_submit_with(trial->program, cld_bind(trial->operand_count, trial->operands),
                            CLD_BIND({"y", CLD_TENSOR(trial->result)}), NULL);
        cld_status status = cld_wait(job, CLD_FOREVER);
        uint64_t taken = cld_job_time(job, CLD_TIME_ENDED) - cld_job_time(job, CLD_TIME_STARTED);
        cld_job_free(job);
        if (status != CLD_OK) return INFINITY;
        if (taken < best) best = taken;
        total += taken;
    }
    return (double)best * 1e-9;
}

static bool report_workload(cld_client *client, const cld_device *device,
                            const struct workload *workload, bool in_f16) {
    struct trial trial = {workload, client, device};
    trial_init(&trial, in_f16 ? CLD_PRECISION_F16 : CLD_PRECISION_EXACT);
    struct verdict verdict = check_runs(&trial);
    double seconds = verdict.status == CLD_OK ? best_seconds(&trial) : INFINITY;
    bool right = verdict.error <= (in_f16 ? 4e-3 : 1e-5) && isfinite(seconds);
    printf("%-9s%-22s %s  ", right ? "ok" : "PROBLEM", workload->name, in_f16 ? "f16" : "f32");
    if (verdict.status == CLD_OK)
        printf("error %.1e %9.3f ms %9.1f GFLOP/s%s\n", verdict.error, 1e3 * seconds,
               workload->flops / seconds * 1e-9, verdict.is_tuned ? "" : ", not yet tuned");
    else printf("failed with %s\n", cld_status_name(verdict.status));
    fflush(stdout);
    trial_deinit(&trial);
    return right;
}

static bool report_self_tests(cld_client *client, const cld_device *device) {
    cld_report *report = cld_report_new(client);
    const cld_worker_info *worker = cld_report_worker(report, (size_t)device->index);
    bool sound = worker && !*worker->failed_self_tests;
    if (sound) print_lines("ok       every kernel so far has passed its self-test\n");
    else if (!worker) complain("%s", cld_report_error(report));
    else
        print_lines("PROBLEM  %s failed the self-test, so slower kernels serve\n",
                    worker->failed_self_tests);
    cld_report_free(report);
    return sound;
}

static bool report_device(cld_client *client, const cld_device *device) {
    char memory[SHORT_TEXT];
    print_lines("\nDevice %d: %s, %u compute units, %s\nDriver: %s %s, %s\nExtensions: %s\n",
                device->index, device->name, device->compute_units,
                spell_size(memory, device->memory), device->platform, device->driver,
                device->version, device->extensions);
    bool good = true;
    for (const struct workload *workload = workloads; workload->name; workload++)
        for (int in_f16 = 0; in_f16 < 2; in_f16++)
            good &= report_workload(client, device, workload, in_f16);
    return report_self_tests(client, device) && good;
}

static bool is_administrator(cld_client *client) {
    cld_report *report = cld_report_new(client);
    bool is = cld_report_daemon(report) && cld_report_daemon(report)->administrator;
    cld_report_free(report);
    return is;
}

bool report_devices(cld_client *client) {
    if (cld_client_status(client) != CLD_OK)
        return complain("%s. `cldctl doctor` looks for the cause", cld_client_error(client));
    printf("cld %s\n", cld_version());
    if (!is_administrator(client))
        complain("a GPU's best kernels may be left out: only an administrator can wait for them");
    bool good = true;
    for (int32_t i = 0; cld_device_at(client, i); i++)
        good &= report_device(client, cld_device_at(client, i));
    return good;
}
