file(GLOB_RECURSE files CONFIGURE_DEPENDS *.cl)
add_custom_command(
  OUTPUT files.c
  COMMAND ${CMAKE_COMMAND} -DFOLDER=${CMAKE_CURRENT_SOURCE_DIR} -DOUTPUT=files.c
          -P ${PROJECT_SOURCE_DIR}/cmake/EmbedKernels.cmake
  DEPENDS ${files} ${PROJECT_SOURCE_DIR}/cmake/EmbedKernels.cmake)
add_library(cld_kernels STATIC files.c)
