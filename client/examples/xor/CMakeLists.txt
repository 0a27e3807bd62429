add_executable(xor main.c)
target_link_libraries(xor PRIVATE cld_train)
