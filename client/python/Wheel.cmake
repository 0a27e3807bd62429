# What the wheel carries beside its Python files: every shared library of client/, and what the
# headers declare. The root project includes this in place of the daemon when CLD_WHEEL is set.
find_package(Python REQUIRED COMPONENTS Interpreter)

set(declarations ${PROJECT_BINARY_DIR}/_declarations.py)
add_custom_target(declarations ALL
  COMMAND Python::Interpreter ${CMAKE_CURRENT_LIST_DIR}/declare.py ${CMAKE_C_COMPILER} ${declarations}
  VERBATIM)
install(FILES ${declarations} DESTINATION cld)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION ${SKBUILD_METADATA_DIR}/licenses)

get_directory_property(folders DIRECTORY client SUBDIRECTORIES)
foreach(folder client ${folders})
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  foreach(target ${targets})
    get_target_property(type ${target} TYPE)
    if(type STREQUAL SHARED_LIBRARY)
      # A wheel holds no links, so the file itself takes the name that the others ask for.
      set_property(TARGET ${target} PROPERTY VERSION)
      set_property(TARGET ${target} PROPERTY INSTALL_RPATH $ORIGIN)
      install(TARGETS ${target} LIBRARY DESTINATION cld/lib NAMELINK_SKIP)
    endif()
  endforeach()
endforeach()
