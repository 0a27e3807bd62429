set(CLD_ONNXRUNTIME "" CACHE PATH
  "A folder whose include/ has ONNX Runtime's headers, for building the execution provider")
if(CLD_WHEEL STREQUAL onnxruntime AND NOT CLD_ONNXRUNTIME)
  find_package(Python REQUIRED COMPONENTS Interpreter)
  set(CLD_ONNXRUNTIME ${CMAKE_CURRENT_BINARY_DIR}/runtime)
  execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND
    ${Python_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/fetch_headers.py ${CLD_ONNXRUNTIME})
endif()
if(NOT CLD_ONNXRUNTIME)
  return()
endif()

find_path(ONNXRUNTIME_HEADERS onnxruntime_c_api.h REQUIRED NO_DEFAULT_PATH
  PATHS ${CLD_ONNXRUNTIME}/include PATH_SUFFIXES onnxruntime onnxruntime/core/session)

# The provider has a private copy of libcld, so that it never meets the libcld of another release
# which its process may have loaded.
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(onnxruntime_ep_cld MODULE ${sources} $<TARGET_OBJECTS:cld_client>)
target_include_directories(onnxruntime_ep_cld SYSTEM PRIVATE ${ONNXRUNTIME_HEADERS})
target_link_libraries(onnxruntime_ep_cld PRIVATE cld_proto Threads::Threads)
add_dependencies(onnxruntime_ep_cld cld_client)
target_link_options(onnxruntime_ep_cld PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

# The example is only compiled, since there may be no libonnxruntime to link it with.
add_library(onnxruntime_example OBJECT example/main.c)
target_include_directories(onnxruntime_example SYSTEM PRIVATE ${ONNXRUNTIME_HEADERS})

if(CLD_WHEEL)
  # A wheel is often installed in a container that has no protobuf-c.
  find_library(PROTOBUF_C_FILE NAMES libprotobuf-c.a protobuf-c REQUIRED)
  target_link_options(onnxruntime_ep_cld PRIVATE
    LINKER:--whole-archive,${PROTOBUF_C_FILE},--no-whole-archive,--as-needed)
endif()
