# Makes the library cld_NAME of the sources in FOLDER and below it. LINKS is what it may stand on.
function(cld_add_layer name folder)
  cmake_parse_arguments(LAYER "" "" LINKS ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.c)
  add_library(cld_${name} STATIC ${sources})
  target_link_libraries(cld_${name} PUBLIC ${LAYER_LINKS})
endfunction()

find_package(OpenSSL REQUIRED)
pkg_check_modules(BASE REQUIRED IMPORTED_TARGET libutf8proc libseccomp)
cld_add_layer(base base LINKS cld_proto OpenSSL::Crypto PkgConfig::BASE Threads::Threads m)

cld_add_layer(compiler compiler LINKS cld_base cld_kernels)
file(GLOB_RECURSE operators CONFIGURE_DEPENDS compiler/onnx/*.c)
set_source_files_properties(${operators} PROPERTIES COMPILE_OPTIONS -fwrapv)
# Planning copies and clears structs of a few hundred bytes all the time. GCC's generic tuning
# does that with x86's string instructions, which are slow to start.
include(CheckCCompilerFlag)
check_c_compiler_flag(-mtune=skylake TUNES_FOR_X86)
target_compile_options(cld_compiler PRIVATE $<$<BOOL:${TUNES_FOR_X86}>:-mtune=skylake>)

find_package(OpenCL REQUIRED)
find_library(CLBLAST clblast REQUIRED)
cld_add_layer(device device
              LINKS cld_base OpenCL::OpenCL ${CLBLAST} Threads::Threads ${CMAKE_DL_LIBS})
cld_add_layer(worker worker LINKS cld_compiler cld_device)

pkg_check_modules(SERVER REQUIRED IMPORTED_TARGET libuv libcjson libsystemd)
cld_add_layer(server server LINKS cld_base PkgConfig::SERVER)
cld_add_layer(gateway gateway LINKS cld_server OpenSSL::SSL)
pkg_check_modules(FEED REQUIRED IMPORTED_TARGET nanomsg)
cld_add_layer(feed feed LINKS cld_base PkgConfig::FEED)

add_executable(cld main.c)
target_link_libraries(cld PRIVATE cld_server cld_gateway cld_feed cld_worker)
