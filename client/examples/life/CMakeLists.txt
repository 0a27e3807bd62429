add_executable(life main.c)
target_link_libraries(life PRIVATE cld_client)
