add_executable(vector-add main.c)
target_link_libraries(vector-add PRIVATE cld_client)
