pkg_check_modules(CJSON REQUIRED IMPORTED_TARGET libcjson)

# A shared library of one folder's files.
function(cld_add_library target name folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.c)
  add_library(${target} SHARED ${sources})
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${name} VERSION ${PROJECT_VERSION} SOVERSION 0)
  target_link_libraries(${target} PRIVATE cld_proto)
endfunction()

cld_add_library(cld_client cld lib)
target_link_libraries(cld_client PRIVATE Threads::Threads)

cld_add_folders()
if(CLD_WHEEL)
  return()
endif()

pkg_check_modules(CLDCTL REQUIRED IMPORTED_TARGET libcjson nanomsg libevent_core libevent_extra)
add_library(cldctl_npy STATIC cldctl/npy.c)
target_link_libraries(cldctl_npy PUBLIC cld_client)
file(GLOB cldctl_sources CONFIGURE_DEPENDS cldctl/*.c)
list(FILTER cldctl_sources EXCLUDE REGEX "/npy\\.c$")
add_executable(cldctl ${cldctl_sources})
target_link_libraries(cldctl PRIVATE cldctl_npy cld_onnx PkgConfig::CLDCTL ${CMAKE_DL_LIBS} m)
