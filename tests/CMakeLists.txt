pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

# Every program of the tests is a target of its file's name, and lies in tests/bin of the build.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/bin)

# The programs and libraries of this folder that the tests in Python use.
add_custom_target(test_helpers)

# Makes a program of each source, linked with the libraries that follow. Lists them in `programs`.
function(cld_add_programs sources)
  set(targets)
  foreach(source ${sources})
    cmake_path(GET source STEM name)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE ${ARGN} Threads::Threads m)
    list(APPEND targets ${name})
  endforeach()
  set(programs ${targets} PARENT_SCOPE)
endfunction()

function(cld_add_helpers sources)
  cld_add_programs("${sources}" ${ARGN})
  add_dependencies(test_helpers ${programs})
endfunction()

# A test_client_*.c needs a daemon, and client/test_c_clients.py runs it against one.
file(GLOB_RECURSE client_tests CONFIGURE_DEPENDS client/test_client_*.c)
cld_add_helpers("${client_tests}" cld_client cld_onnx cld_train PkgConfig::CMOCKA)

# Any other test_*.c is a unit test, which needs no daemon. It links with the library that its top
# folder is named after, such as cld_compiler, so that running it builds no other layer.
file(GLOB_RECURSE unit_tests CONFIGURE_DEPENDS test_*.c)
list(REMOVE_ITEM unit_tests ${client_tests})
foreach(source ${unit_tests})
  cmake_path(RELATIVE_PATH source)
  string(REGEX MATCH "^[^/]+" layer ${source})
  cld_add_programs(${source} cld_${layer} cld_proto PkgConfig::CMOCKA)
  add_test(NAME ${programs} COMMAND ${programs})
endforeach()
target_link_libraries(test_host_memory PRIVATE cld_server)
target_link_libraries(test_npy PRIVATE cldctl_npy)

cld_add_helpers(client/examples/encode.c bpe)
cld_add_helpers(client/examples/tokenize.c wordpiece)
cld_add_helpers(client/lib/survivor.c cld_client)
cld_add_helpers(client/onnx/splice.c cld_onnx)
cld_add_helpers(client/onnx/failing_malloc.c cld_onnx)
cld_add_helpers(client/train/checkpointed.c cld_train)
cld_add_helpers(client/train/trainee.c fashion_network)
cld_add_helpers(compiler/onnx/list_operators.c cld_compiler)
cld_add_helpers(tools/drivers/write_kernels.c cld_compiler)

find_package(OpenCL REQUIRED)
file(GLOB benchmarks CONFIGURE_DEPENDS tools/bench/*.c)
cld_add_programs("${benchmarks}" decoder OpenCL::OpenCL)
add_custom_target(benchmarks DEPENDS ${programs} trainee)

add_subdirectory(support/faulty)
add_subdirectory(tools/fuzz)
add_subdirectory(tools/soak)
