set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)

add_executable(hello hello/main.c)
target_link_libraries(hello PRIVATE cld_client)

pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)
add_library(wordpiece STATIC search/tokenizer.c search/util.c)
target_link_libraries(wordpiece PUBLIC PkgConfig::UTF8PROC)

add_executable(search search/main.c search/corpus.c search/embedder.c search/team.c search/gpus.c)
target_link_libraries(search PRIVATE wordpiece cld_client cld_onnx Threads::Threads)
