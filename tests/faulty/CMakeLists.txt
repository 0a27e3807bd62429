add_library(faulty_driver MODULE driver.c)
set_target_properties(faulty_driver PROPERTIES C_VISIBILITY_PRESET default)
target_link_libraries(faulty_driver PRIVATE ${CMAKE_DL_LIBS})
