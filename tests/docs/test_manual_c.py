"""The C examples of the manual compile and run.

A whole program prints what the comments after its printf calls say. A fragment is put into its
entry of SETTINGS, which makes what it takes for granted and checks what it leaves.
"""

import re
import subprocess

import onnx
import pytest
from manual import PAGES, examples, name_of

from support import ROOT, build_folder
from support.build import is_sanitized
from support.daemon import PATIENCE
from support.inference import parse_model

MODELS = {
    "model.onnx": "g (float[1, 784] x) => (float[1, 784] y) { y = Neg(x) }",
    "resnet.onnx": "g (float[2] pixel_values) => (float[2] logits) { logits = Neg(pixel_values) }",
}

PRELUDE = """
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

float last_output(cld_job *job) {
    if (cld_wait(job, CLD_FOREVER)) exit(fprintf(stderr, "%s\\n", cld_job_error(job)) > 0);
    const cld_result *result = cld_job_output(job, NULL);
    return ((const float *)result->data)[cld_shape_count(result->shape) - 1];
}
"""

# Each key is a piece of text that occurs in one fragment only.
SETTINGS = {
    "use(y->data": """
        float pixels[784] = {[783] = 2}, last = 0;
        #define use(data, shape) last = ((const float *)(data))[cld_shape_count(shape) - 1]
        FRAGMENT
        assert(last == -2);
        """,
    '"present"': """
        cld_client *client = cld_connect(NULL);
        cld_graph *g = cld_graph_new(client);
        cld_value past = cld_input(g, "past", CLD_F32, CLD_SHAPE(CLD_ANY, 64));
        cld_value row = cld_input(g, "token", CLD_F32, CLD_SHAPE(1, 64));
        cld_value present = CLD_OP(g, "Concat", past, row);
        cld_set_int(g, "axis", 0);
        cld_output(g, "present", present);
        cld_program *step = cld_load(g, NULL);
        cld_data token = CLD_HOST(CLD_F32, CLD_SHAPE(1, 64), (float[64]){[63] = 5});
        FRAGMENT
        assert(cld_wait(job, CLD_FOREVER) == CLD_OK);
        assert(last_output(cld_read(cache, NULL, NULL)) == 5);
        """,
    '"resnet.onnx"': """
        cld_graph *graph = cld_graph_new(cld_connect(NULL));
        cld_value normalised = cld_constant(graph, CLD_F32, CLD_SHAPE(2), (float[]){7, 7});
        FRAGMENT
        assert(last_output(cld_run(cld_load(graph, NULL), CLD_NOTHING)) == 0.5);
        """,
    '"camera"': """
        cld_client *client = cld_connect(NULL);
        cld_tensor *frame = cld_tensor_new(cld_connect(NULL), CLD_F32, CLD_SCALAR, NULL);
        cld_write(frame, CLD_HOST(CLD_F32, CLD_SCALAR, &(float){9}), NULL);
        FRAGMENT
        assert(last_output(cld_read(seen, NULL, NULL)) == 9);
        """,
}

EXAMPLES = [
    pytest.param(code, id=f"{name_of(page)}-{number}")
    for page in PAGES
    for number, code in enumerate(examples(page, "c"), 1)
]


def source_of(code):
    if "int main(" in code:
        return code
    settings = [text for mark, text in SETTINGS.items() if mark in code]
    assert len(settings) == 1, "a fragment needs an entry in SETTINGS"
    headers = "".join(f"#include <{path.name}>\n" for path in ROOT.glob("client/include/*.h"))
    return f"{headers}{PRELUDE}int main(void) {{{settings[0].replace('FRAGMENT', code)}}}\n"


@pytest.mark.parametrize("code", EXAMPLES)
def test_an_example(code, daemon, tmp_path):
    (tmp_path / "example.c").write_text(source_of(code))
    for name, graph in MODELS.items():
        onnx.save(parse_model(graph), tmp_path / name)
    folder = build_folder() / "lib"
    flags = ["-Wall", "-Wno-missing-braces", "-Werror", f"-I{ROOT}/client/include"]
    flags += [f"-Wl,-rpath,{folder}", *folder.glob("libcld*.so")]
    flags += ["-fsanitize=address,undefined"] * is_sanitized()
    subprocess.run(["cc", "example.c", *flags], cwd=tmp_path, check=True)

    env = {**daemon.env, "ASAN_OPTIONS": "detect_leaks=0"}  # Most examples free nothing.
    printed = subprocess.check_output("./a.out", cwd=tmp_path, env=env, text=True, timeout=PATIENCE)
    assert printed.splitlines() == re.findall(r"\bprintf\(.*\); +/\* (.*) \*/", code)
