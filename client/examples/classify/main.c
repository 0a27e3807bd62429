// Names what a photo shows. The client only decodes the file: it sends 8-bit pixels, and everything
// from cropping to picking the best classes is one program around the model.
#include <err.h>
#include <inttypes.h>
#include <stb_image.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "cld_onnx.h"
#include "folder.h"
#include "preprocess.h"

enum { CLASSES_SHOWN = 5, EXIT_USAGE = 2 };

struct photo {
    int width, height;
    stbi_uc *pixels;
};

static struct photo read_photo(const char *path) {
    FILE *file = fopen(path, "rbe");
    if (!file) err(EXIT_FAILURE, "cannot read %s", path);
    struct photo photo = {0};
    photo.pixels = stbi_load_from_file(file, &photo.width, &photo.height, NULL, CHANNELS);
    fclose(file);
    if (!photo.pixels) errx(EXIT_FAILURE, "cannot decode %s: %s", path, stbi_failure_reason());
    return photo;
}

static void output_best(cld_graph *graph, cld_value logits, int count) {
    cld_value inputs[] = {cld_softmax(graph, logits, -1), CLD_I64S(graph, count)}, best[2];
    cld_node(graph, &(cld_operator){sizeof(cld_operator), .op = "TopK"}, 2, inputs, 2, best);
    cld_output(graph, "probabilities", best[0]);
    cld_output(graph, "classes", best[1]);
}

static cld_program *load(cld_client *client, const char *folder, int class_count) {
    cld_graph *graph = cld_graph_new(client);
    cld_value pixels = cld_input(graph, "pixels", CLD_U8, CLD_SHAPE(CLD_ANY, CLD_ANY, CHANNELS));
    cld_onnx_link input = {"pixel_values", preprocess(graph, pixels, folder)}, logits = {"logits"};
    char *model_path = folder_path(folder, "model.onnx");
    cld_onnx_add(graph, model_path, 1, &input, 1, &logits);
    free(model_path);
    output_best(graph, logits.value, MIN(CLASSES_SHOWN, class_count));
    cld_program *program = cld_load(graph, NULL);
    cld_graph_free(graph);
    return program;
}

static void print_classes(cld_job *job, const cJSON *labels) {
    const cld_result *classes = cld_job_output(job, "classes");
    const float *probabilities = cld_job_output(job, "probabilities")->data;
    for (int64_t i = 0; i < cld_shape_count(classes->shape); i++) {
        char number[sizeof "-9223372036854775808"];
        snprintf(number, sizeof number, "%" PRId64, ((const int64_t *)classes->data)[i]);
        const char *label = cJSON_GetStringValue(cJSON_GetObjectItem(labels, number));
        printf("%6.2f%%  %s\n", 100 * probabilities[i], label ? label : number);
    }
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fputs("Usage: classify MODEL_FOLDER PHOTO\n", stderr);
        return EXIT_USAGE;
    }
    struct photo photo = read_photo(argv[2]);
    struct settings config = settings_read(argv[1], "config.json");
    const cJSON *labels = settings_item(&config, "id2label", cJSON_IsObject);

    cld_client *client = cld_connect(NULL);
    if (*cld_client_warning(client)) warnx("%s", cld_client_warning(client));
    cld_program *program = load(client, argv[1], cJSON_GetArraySize(labels));
    cld_shape shape = CLD_SHAPE(photo.height, photo.width, CHANNELS);
    cld_job *job = cld_run(program, CLD_BIND({"pixels", CLD_HOST(CLD_U8, shape, photo.pixels)}));
    cld_status status = cld_job_status(job);
    if (status == CLD_OK) print_classes(job, labels);
    else warnx("%s", cld_job_error(job));

    cld_job_free(job);
    cld_program_free(program);
    cld_client_free(client);
    settings_deinit(&config);
    stbi_image_free(photo.pixels);
    return status == CLD_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
