#include "client/lib/download.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "client/lib/client.h"
#include "client/lib/memfd.h"

static size_t bytes_due(const Cld__Operand *output) {
    return output->place_case == CLD__OPERAND__PLACE_REGION ? output->region->size : 0;
}

// Makes the memory for outputs that a local daemon would have sent in a memfd with the Completion.
static void make_overflow(cld_job *job) {
    size_t size = 0;
    for (size_t i = 0; i < job->completion->n_outputs; i++) {
        const Cld__Operand *output = job->completion->outputs[i];
        if (bytes_due(output) && !output->region->shared)
            size = MAX(size, output->region->offset + output->region->size);
    }
    int fd = size ? memfd_of_size(size, &job->error) : -1;
    if (fd < 0) return;
    job->overflow = mapping_new(fd, PROT_READ | PROT_WRITE, &job->error);
    close(fd);
}

// Moves on to the next output that lacks bytes, or ends the job.
static void advance(struct download *download) {
    cld_job *job = download->job;
    for (; download->output < job->completion->n_outputs; download->output++) {
        if (download->received < bytes_due(job->completion->outputs[download->output])) return;
        download->received = 0;
    }
    *download = (struct download){0};
    job_conclude(job, -1);
}

void download_begin(cld_job *job) {
    if (!job->freed) make_overflow(job);
    job->client->download = (struct download){job};
    advance(&job->client->download);
}

bool download_take_chunk(cld_client *client, const Cld__Chunk *chunk) {
    struct download *download = &client->download;
    if (!download->job || !chunk->data.len) return false;
    const Cld__Operand *output = download->job->completion->outputs[download->output];
    if (chunk->data.len > bytes_due(output) - download->received) return false;
    // A chunk has no target if the job has been freed, has failed, or will fail when it concludes.
    char *target = results_locate(download->job, output, bytes_due(output));
    if (target) memcpy(target + download->received, chunk->data.data, chunk->data.len);
    download->received += chunk->data.len;
    advance(download);
    return true;
}
