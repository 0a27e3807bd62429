// Names, and the options and reports that concern sharing.
#include <stdio.h>
#include <sys/wait.h>

#include "tests/client/client.h"

static cld_program *load_scaler(float factor) {
    cld_graph *graph = cld_graph_new(client);
    cld_value x = cld_input(graph, "x", CLD_F32, CLD_SHAPE(CLD_ANY));
    cld_output(graph, "y", cld_mul(graph, x, cld_f32(graph, factor)));
    cld_graph_set_metadata(graph, "author", "nobody");
    return load(graph);
}

static void publish_scaler(float factor) {
    cld_program *program = load_scaler(factor);
    expect_success(cld_publish_program(program, "scaler", CLD_ACCESS_READ));
    cld_program_free(program);
}

static cld_job *scale_one(cld_program *program) {
    return cld_run(program, CLD_BIND({"x", VECTOR(1)}));
}

TEST(an_opened_program_tells_all_and_keeps_its_version_in_a_child) {
    publish_scaler(2);
    cld_program *old = cld_open_program(client, "scaler");
    assert_string_equal(cld_program_input(old, 0)->name, "x");
    assert_string_equal(cld_program_metadata(old, "author"), "nobody");
    assert_ptr_equal(cld_program_device(old), cld_device_at(client, 0));
    publish_scaler(3);
    cld_program *new = cld_open_program(client, "scaler");
    assert_string_not_equal(cld_program_digest(old), cld_program_digest(new));

    pid_t child = fork();
    if (child == 0)
        _exit(!gives(scale_one(old), 1, FLOATS(2)) || !gives(scale_one(new), 1, FLOATS(3)));
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);

    expect_success(cld_unpublish(client, "scaler"));
    expect_floats(scale_one(new), 3);
    cld_program_free(old);
    cld_program_free(new);
}

TEST(an_unknown_name_fails_all_that_is_made_from_it) {
    cld_program *program = cld_open_program(client, "nothing");
    cld_tensor *tensor = cld_open_tensor(client, "nothing");
    expect_end(scale_one(program), CLD_INVALID, "nothing has the name");
    expect_end(cld_publish_program(program, "other", CLD_ACCESS_READ), CLD_INVALID,
               "nothing has the name");
    expect_end(cld_read(tensor, NULL, NULL), CLD_INVALID, "nothing has the name");
    expect_end(cld_unpublish(client, NULL), CLD_INVALID, "nothing has the name");
    assert_int_equal(cld_tensor_type(tensor), 0);
    cld_program_free(program);
    cld_tensor_free(tensor);
}

TEST(a_name_is_found_by_its_owner) {
    publish_scaler(2);
    cld_report *report = cld_report_new(client);
    const cld_name_info *entry;
    for (size_t i = 0; strcmp((entry = cld_report_name(report, i))->name, "scaler") != 0;) i++;
    char owner[sizeof "4294967295"];
    snprintf(owner, sizeof owner, "%u", entry->uid);
    cld_report_free(report);

    cld_program *program = cld_open_program_of(client, owner, "scaler");
    expect_floats(scale_one(program), 2);
    cld_program_free(program);
    cld_tensor *tensor = cld_open_tensor_of(client, "", "scaler");
    expect_end(cld_read(tensor, NULL, NULL), CLD_INVALID, "an owner is a user's");
    cld_tensor_free(tensor);
    expect_end(cld_unpublish_of(client, "tenant:x", "scaler"), CLD_INVALID, "the owner tenant:x");
    expect_success(cld_unpublish_of(client, owner, "scaler"));
}

TEST(another_client_opens_a_published_tensor) {
    cld_tensor *mine = cld_tensor_new(client, CLD_F32, CLD_SHAPE(SMALL), NULL);
    cld_job_free(cld_write(mine, VECTOR(1, 2, 3, 4), NULL));
    expect_end(cld_publish_tensor(mine, "frame", 7), CLD_INVALID, "no kind of access");
    expect_success(cld_publish_tensor(mine, "frame", CLD_ACCESS_PRIVATE));

    cld_client *other = cld_connect(CLD_CONNECT_OPTIONS(.label = "reader", .weight = 7));
    cld_tensor *theirs = cld_open_tensor(other, "frame");
    assert_int_equal(cld_tensor_type(theirs), CLD_F32);
    assert_int_equal(cld_shape_count(cld_tensor_shape(theirs)), SMALL);
    assert_int_equal(cld_tensor_device(theirs)->index, cld_tensor_device(mine)->index);
    assert_int_equal(own_info().weight, 7);
    cld_tensor_free(mine);
    expect_floats(cld_read(theirs, NULL, NULL), 1, 2, 3, 4);
    cld_tensor_free(theirs);
    cld_client_free(other);
}

TEST(a_job_tells_where_it_ran_and_for_how_long) {
    cld_program *program = load_scaler(2);
    cld_job *job = scale_one(program);
    assert_ptr_equal(cld_job_device(job), cld_program_device(program));
    assert_int_equal(cld_job_batch_size(job), 1);
    assert_in_range(cld_job_device_time(job), 1,
                    cld_job_time(job, CLD_TIME_ENDED) - cld_job_time(job, CLD_TIME_QUEUED));
    cld_job_free(job);
    cld_program_free(program);
}

int main(void) { return run_client_tests(); }
