pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

# Makes a program of each file that matches FOLDER/PATTERN, as tests/FOLDER/NAME in the build, and
# lists their targets in `programs`.
function(cld_add_programs folder pattern)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/${pattern})
  set(targets)
  foreach(source ${sources})
    cmake_path(GET source STEM name)
    add_executable(${folder}_${name} ${source})
    target_link_libraries(${folder}_${name} PRIVATE ${ARGN} Threads::Threads m)
    set_target_properties(${folder}_${name} PROPERTIES
      OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${folder})
    list(APPEND targets ${folder}_${name})
  endforeach()
  set(programs ${targets} PARENT_SCOPE)
endfunction()

# Unit tests need no daemon.
cld_add_programs(unit test_*.c cld_server cld_worker cld_proto cldctl_npy PkgConfig::CMOCKA)
foreach(program ${programs})
  add_test(NAME ${program} COMMAND ${program})
endforeach()

# integration/test_c_clients.py runs these against a daemon.
cld_add_programs(integration test_*.c cld_client cld_onnx cld_train PkgConfig::CMOCKA)
cld_add_programs(integration tokenize.c wordpiece)
cld_add_programs(integration encode.c bpe)
cld_add_programs(integration splice.c cld_onnx)
cld_add_programs(integration starved.c cld_onnx)
cld_add_programs(integration survivor.c cld_client)
cld_add_programs(integration trainee.c fashion_network)
cld_add_programs(integration list_operators.c cld_compiler)

find_package(OpenCL REQUIRED)
cld_add_programs(bench *.c decoder OpenCL::OpenCL)
add_custom_target(benchmarks DEPENDS ${programs} integration_trainee)
