# Each folder is a library, and LINKS is what it may stand on.
function(cld_add_layer name)
  cmake_parse_arguments(LAYER "" "" LINKS ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS ${name}/*.c)
  add_library(cld_${name} STATIC ${sources})
  target_link_libraries(cld_${name} PUBLIC ${LAYER_LINKS})
endfunction()

cld_add_layer(base LINKS cld_proto m)
cld_add_layer(graph LINKS cld_base)
cld_add_layer(ops LINKS cld_graph)
target_compile_options(cld_ops PRIVATE -fwrapv)

pkg_check_modules(SERVER REQUIRED IMPORTED_TARGET libuv inih)
cld_add_layer(server LINKS cld_base PkgConfig::SERVER)
add_executable(cld main.c)
target_link_libraries(cld PRIVATE cld_server cld_worker)
