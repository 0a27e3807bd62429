# Nothing links to it: libcld loads it from its own folder.
find_package(OpenSSL 3 REQUIRED)
cld_add_library(cld_tls cld-tls ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(cld_tls PRIVATE OpenSSL::SSL)
add_dependencies(cld_client cld_tls)
if(NOT CLD_WHEEL) # A wheel has a place of its own for every library.
  install(TARGETS cld_tls LIBRARY NAMELINK_SKIP)
endif()
