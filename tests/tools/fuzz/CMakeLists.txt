# With CLD_FUZZ each target is a libFuzzer program. Otherwise it runs the files that it is given.
function(cld_add_fuzz_target name)
  add_executable(fuzz_${name} ${name}.c $<$<NOT:$<BOOL:${CLD_FUZZ}>>:replay.c>)
  target_link_libraries(fuzz_${name} PRIVATE ${ARGN} $<$<BOOL:${CLD_FUZZ}>:-fsanitize=fuzzer>)
  add_dependencies(fuzzers fuzz_${name})
endfunction()

add_custom_target(fuzzers)
cld_add_fuzz_target(frames cld_server)
cld_add_fuzz_target(graphs cld_worker)
target_sources(fuzz_graphs PRIVATE graph_mutator.c)
cld_add_fuzz_target(npy cldctl_npy)
cld_add_fuzz_target(onnx cld_onnx cld_proto)
add_dependencies(test_helpers fuzzers)
