// cldctl doctor. With a daemon, it tries each device. It also looks at what a daemon needs of this
// machine, since a GPU can be missing while a CPU works.
#include <dlfcn.h>
#include <errno.h>
#include <fnmatch.h>
#include <glob.h>
#include <grp.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/cldctl/commands.h"
#include "client/cldctl/print.h"

#define SYSTEM_VENDORS "/etc/OpenCL/vendors"
// With fewer bytes free on its cache's disk, a daemon builds no kernel for a CPU.
enum { LEAST_ROOM = 4 << 20 };

#define FINDING(good, ...)                                                                         \
    (printf(good ? "ok       " : "PROBLEM  "), print_text(__VA_ARGS__), putchar('\n'), good)
#define fine(...) FINDING(true, __VA_ARGS__)
#define problem(...) FINDING(false, __VA_ARGS__)

static const char *variable(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static glob_t find_files(const char *folder, const char *pattern) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, pattern);
    glob_t files = {0};
    glob(path, 0, NULL, &files);
    return files;
}

// The daemon

// One job on four floats.
struct trial {
    const char *ability;
    cld_value (*formula)(cld_graph *graph, cld_value x);
    float given[4], expected[4];
};

static cld_value square(cld_graph *graph, cld_value x) { return cld_matmul(graph, x, x); }

// A random chain of operators has a kernel that no cache holds, so it tests the compiler and the
// daemon's folders. Each of these operators leaves a natural number as it is.
static cld_value random_identity(cld_graph *graph, cld_value x) {
    static const char *const operators[] = {"Abs", "Ceil", "Floor", "Relu"};
    uint8_t choices[24] = {0};
    if (getentropy(choices, sizeof choices)) return x;
    for (size_t i = 0; i < sizeof choices; i++)
        x = CLD_OP(graph, operators[choices[i] % (sizeof operators / sizeof *operators)], x);
    return x;
}

static bool run_trial(cld_client *client, const cld_device *device, const struct trial *trial) {
    char index[SHORT_TEXT];
    snprintf(index, sizeof index, "%d", device->index);
    cld_graph *graph = cld_graph_new(client);
    cld_output(graph, "y", trial->formula(graph, cld_input(graph, "x", CLD_F32, CLD_SHAPE(2, 2))));
    cld_program *program = cld_load(graph, CLD_LOAD_OPTIONS(.device = index));
    cld_job *job =
        cld_run(program, CLD_BIND({"x", CLD_HOST(CLD_F32, CLD_SHAPE(2, 2), trial->given)}));
    const cld_result *y = cld_job_output(job, NULL);
    bool right = y;
    for (size_t i = 0; right && i < sizeof trial->expected / sizeof *trial->expected; i++)
        right = ((const float *)y->data)[i] == trial->expected[i];
    (void)FINDING(right, "device %d, %s: %s", device->index, device->name,
                  right ? trial->ability
                  : y   ? "its result is wrong"
                        : cld_job_error(job));
    cld_job_free(job);
    cld_program_free(program);
    cld_graph_free(graph);
    return right;
}

// A GPU's worker goes on when it cannot write its cache, so only its counters show the fault. Only
// administrators see the counters.
static bool check_saving(cld_client *client, const cld_device *device) {
    cld_report *report = cld_report_new(client);
    const cld_worker_info *worker = cld_report_worker(report, (size_t)device->index);
    int cause = worker ? (int)worker->cache_error : 0;
    cld_report_free(report);
    return !cause || problem("device %d, %s: it cannot save kernels in the daemon's cache folder "
                             "(%s); the daemon's log names the folder",
                             device->index, device->name, strerror(cause));
}

static bool check_self_tests(cld_client *client, const cld_device *device) {
    cld_report *report = cld_report_new(client);
    const cld_worker_info *worker = cld_report_worker(report, (size_t)device->index);
    bool sound = !worker || !*worker->failed_self_tests ||
                 problem("device %d, %s: with this driver, %s failed the self-test, so slower "
                         "kernels serve. Try another release of the driver",
                         device->index, device->name, worker->failed_self_tests);
    cld_report_free(report);
    return sound;
}

static bool check_device(cld_client *client, const cld_device *device) {
    static const struct trial product = {
        "it multiplies matrices", square, {1, 2, 3, 4}, {7, 10, 15, 22}};
    static const struct trial new_kernel = {
        "it builds a new kernel", random_identity, {1, 2, 3, 4}, {1, 2, 3, 4}};
    return run_trial(client, device, &product) && run_trial(client, device, &new_kernel) &&
           check_saving(client, device) && check_self_tests(client, device);
}

static bool check_daemon(cld_client *client) {
    char user[SHORT_TEXT];
    if (cld_client_status(client) == CLD_DENIED)
        return problem(
            "%s. For the system's daemon: `usermod -aG cld %s` as root, and log in again",
            cld_client_error(client), spell_owner(user, "", getuid()));
    if (cld_client_status(client) != CLD_OK)
        return problem("%s. For the system's daemon: `systemctl start cld`, and `journalctl -u "
                       "cld` if that fails",
                       cld_client_error(client));
    bool good = true;
    for (int32_t i = 0; cld_device_at(client, i); i++)
        good &= check_device(client, cld_device_at(client, i));
    return good;
}

// Drivers

struct fault {
    char text[PATH_MAX]; // Empty if there is none.
};

static const char *load_driver(const char *library) {
    // The daemon has CLBlast, and with it the system's C++ library, before it loads any driver. A
    // driver that brings a newer C++ library then does not load.
    (void)!dlopen("libclblast.so.1", RTLD_LAZY);
    void *driver = dlopen(library, RTLD_LAZY);
    if (!driver) return dlerror();
    bool has_entry =
        dlsym(driver, "clGetExtensionFunctionAddress") || dlsym(driver, "clIcdGetPlatformIDsKHR");
    return has_entry ? "" : "it is no OpenCL driver";
}

// A child process loads the library, since a driver may crash or hang.
static struct fault fault_of_driver(const char *library) {
    enum { MOST_SECONDS = 30 };
    struct fault *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    shared = or_die(shared == MAP_FAILED ? NULL : shared);
    *shared = (struct fault){"it crashes or hangs"};
    fflush(stdout);
    pid_t child = fork();
    if (!child) {
        alarm(MOST_SECONDS);
        snprintf(shared->text, sizeof shared->text, "%s", load_driver(library));
        _exit(EXIT_SUCCESS);
    }
    if (child > 0) waitpid(child, NULL, 0);
    else snprintf(shared->text, sizeof shared->text, "no process can be started to try it: %m");
    struct fault fault = *shared;
    munmap(shared, sizeof *shared);
    return fault;
}

// Adds the library that the file names to `named`, which may be NULL.
static bool check_icd_file(const char *path, FILE *named) {
    char library[PATH_MAX] = "";
    FILE *file = fopen(path, "re");
    if (!file) return problem("%s cannot be read: %m", path);
    if (fgets(library, sizeof library, file)) library[strcspn(library, "\n")] = '\0';
    fclose(file);
    if (named) fprintf(named, "%s\n", library);
    if (!*library) return problem("%s names no library: install its driver again", path);
    struct fault fault = fault_of_driver(library);
    return *fault.text ? problem("%s names a library that does not load (%s): install its driver "
                                 "again, or remove the file",
                                 path, fault.text)
                       : fine("%s names %s, which loads", path, library);
}

static bool check_drivers(void) {
    static const char *const libraries[] = {"libnvidia-opencl.so.1", "libamdocl64.so",
                                            "libigdrcl.so", "libRusticlOpenCL.so.1",
                                            "libpocl.so.2"};
    const char *folder = variable("OCL_ICD_VENDORS") ? variable("OCL_ICD_VENDORS") : SYSTEM_VENDORS;
    // The variable can also choose one driver, by its file.
    if (!fnmatch("*.icd", folder, 0)) return check_icd_file(folder, NULL);
    glob_t files = find_files(folder, "*.icd");
    char *names;
    size_t size;
    FILE *named = or_die(open_memstream(&names, &size));
    bool good = files.gl_pathc || problem("%s has no ICD file, so there is no OpenCL driver: "
                                          "install your GPU's, or pocl-opencl-icd for the CPU",
                                          folder);
    for (size_t i = 0; i < files.gl_pathc; i++) good &= check_icd_file(files.gl_pathv[i], named);
    fclose(named);
    for (size_t i = 0; i < sizeof libraries / sizeof *libraries; i++)
        if (!strstr(names, libraries[i]) && !*fault_of_driver(libraries[i]).text)
            good = problem("%s is installed, but no ICD file names it: `echo %s >%s/%.*s.icd`",
                           libraries[i], libraries[i], folder, (int)strcspn(libraries[i], "."),
                           libraries[i]);
    free(names);
    globfree(&files);
    return good;
}

// What a daemon that this user starts needs. The system's daemon gets its groups from its systemd
// unit.

static bool check_render_nodes(void) {
    glob_t nodes = find_files("/dev/dri", "renderD*");
    bool good = true;
    for (size_t i = 0; i < nodes.gl_pathc; i++) {
        const char *path = nodes.gl_pathv[i];
        struct stat node;
        const struct group *group = stat(path, &node) == 0 ? getgrgid(node.st_gid) : NULL;
        good &= access(path, R_OK | W_OK) == 0
                    ? fine("%s can be opened", path)
                    : problem("this user may not open %s: a daemon needs the group %s", path,
                              group ? group->gr_name : "of that file");
    }
    globfree(&nodes);
    return good;
}

static bool check_cache(const char *given) {
    char folder[PATH_MAX], nearest[PATH_MAX];
    if (given) snprintf(folder, sizeof folder, "%s", given);
    else if (variable("XDG_CACHE_HOME"))
        snprintf(folder, sizeof folder, "%s/cld", variable("XDG_CACHE_HOME"));
    else snprintf(folder, sizeof folder, "%s/.cache/cld", variable("HOME") ? variable("HOME") : "");
    // The daemon makes the folder's missing parts, so the nearest part that exists must be
    // writable.
    char *existing = memcpy(nearest, folder, sizeof nearest);
    struct stat file;
    while (stat(existing, &file) < 0 && (errno == ENOENT || errno == ENOTDIR))
        existing = dirname(existing);
    if (access(existing, W_OK | X_OK) < 0 || stat(existing, &file) < 0 || !S_ISDIR(file.st_mode))
        return problem("the cache folder %s cannot be written: give the daemon another --cache-dir",
                       folder);
    struct statvfs disk;
    if (!statvfs(existing, &disk) && disk.f_blocks && disk.f_bavail < LEAST_ROOM / disk.f_frsize)
        return problem("the disk of the cache folder %s is full", folder);
    return fine("the cache folder %s is usable", folder);
}

bool command_doctor(cld_client *client, const struct options *options) {
    if (options->full) return report_devices(client);
    bool good = check_daemon(client);
    good &= check_drivers();
    cld_status status = cld_client_status(client);
    bool may_start_own = status != CLD_OK && status != CLD_DENIED;
    if (may_start_own) good &= check_render_nodes();
    if (may_start_own || options->cache_dir) good &= check_cache(options->cache_dir);
    return good;
}
