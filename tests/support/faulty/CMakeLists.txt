add_library(faulty_driver MODULE driver.c)
set_target_properties(faulty_driver PROPERTIES C_VISIBILITY_PRESET default)
target_link_libraries(faulty_driver PRIVATE ${CMAKE_DL_LIBS})

add_library(other_system MODULE system.c)
set_target_properties(other_system PROPERTIES C_VISIBILITY_PRESET default)
target_link_libraries(other_system PRIVATE ${CMAKE_DL_LIBS})

add_library(crashing_driver MODULE crashing.c)

add_library(watched_compiler MODULE compiler.c)
set_target_properties(watched_compiler PROPERTIES C_VISIBILITY_PRESET default)
target_link_libraries(watched_compiler PRIVATE ${CMAKE_DL_LIBS})

add_library(disguise MODULE disguise.c)
set_target_properties(disguise PROPERTIES C_VISIBILITY_PRESET default)
target_link_libraries(disguise PRIVATE ${CMAKE_DL_LIBS})

add_library(allocations MODULE allocations.c)
set_target_properties(allocations PROPERTIES C_VISIBILITY_PRESET default)
target_link_libraries(allocations PRIVATE ${CMAKE_DL_LIBS})

add_dependencies(test_helpers allocations faulty_driver other_system crashing_driver watched_compiler disguise)
