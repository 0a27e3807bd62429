pkg_check_modules(ZLIB REQUIRED IMPORTED_TARGET zlib)

add_library(fashion_network STATIC network.c)
target_link_libraries(fashion_network PUBLIC cld_train)

add_executable(train-cnn main.c dataset.c)
target_link_libraries(train-cnn PRIVATE fashion_network PkgConfig::ZLIB)
