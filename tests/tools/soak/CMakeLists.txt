add_executable(soak_client client.c)
target_link_libraries(soak_client PRIVATE cld_client)
add_dependencies(test_helpers soak_client)
