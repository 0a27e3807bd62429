# Each folder is a library, and LINKS is what it may stand on.
function(cld_add_layer name)
  cmake_parse_arguments(LAYER "" "" LINKS ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS ${name}/*.c)
  add_library(cld_${name} STATIC ${sources})
  target_link_libraries(cld_${name} PUBLIC ${LAYER_LINKS})
endfunction()

find_package(OpenSSL REQUIRED)
pkg_check_modules(BASE REQUIRED IMPORTED_TARGET libutf8proc libseccomp)
cld_add_layer(base LINKS cld_proto OpenSSL::Crypto PkgConfig::BASE Threads::Threads m)
cld_add_layer(graph LINKS cld_base)
cld_add_layer(ops LINKS cld_graph)
target_compile_options(cld_ops PRIVATE -fwrapv)

cld_add_layer(passes LINKS cld_graph)
cld_add_layer(codegen LINKS cld_passes cld_kernels)

find_package(OpenCL REQUIRED)
find_library(CLBLAST clblast REQUIRED)
cld_add_layer(device LINKS cld_base OpenCL::OpenCL ${CLBLAST} Threads::Threads ${CMAKE_DL_LIBS})
cld_add_layer(worker LINKS cld_ops cld_codegen cld_device)

pkg_check_modules(SERVER REQUIRED IMPORTED_TARGET libuv libcjson nanomsg libsystemd)
cld_add_layer(server LINKS cld_base OpenSSL::SSL PkgConfig::SERVER)
add_executable(cld main.c)
target_link_libraries(cld PRIVATE cld_server cld_worker)
