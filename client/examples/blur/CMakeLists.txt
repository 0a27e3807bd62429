add_executable(blur main.c)
target_link_libraries(blur PRIVATE cld_client PkgConfig::STB)
