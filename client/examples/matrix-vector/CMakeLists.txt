add_executable(matrix-vector main.c)
target_link_libraries(matrix-vector PRIVATE cld_client)
