add_executable(char-lstm main.c)
target_link_libraries(char-lstm PRIVATE cld_train)
